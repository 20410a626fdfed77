"""A detector's exported file. Two runtimes' detections in one image may differ in order and number."""

from typing import ClassVar, cast

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torchvision.ops import box_iou

from transom.tasks.dense import SIZE_KEYS
from transom.tasks.detect.detector import Detector
from transom.tasks.detect.masks import paste
from transom.tasks.detect.predictor import BoxPredictor
from transom.tasks.detect.roi import MASK_SIZE
from transom.tasks.parts import ExportSpec, Outputs
from transom.tasks.pixels import Shape
from transom.tasks.scale import in_image_pixels, working_shape

_MADE_UP = 16
_PROMPT, _MOST_PROMPTS = 2, 15  # added to the logits each time


def _rows(outputs: Outputs) -> Tensor:
    """One row an object, with boxes in hundreds of pixels so that one tolerance serves all columns."""
    parts = [x.float() / (100 if name == "boxes" else 1) for name, x in outputs.items()]
    return torch.cat([x[:, None] if x.ndim == 1 else x.flatten(1) for x in parts], 1)


class BoxExport(ExportSpec[BoxPredictor]):
    preprocessing_keys = SIZE_KEYS | {"tile_overlap"}
    calibration_keys: ClassVar = {"threshold", "classes_overlap"}
    output_axes: ClassVar = {"boxes": {0: "objects"}, "scores": {0: "objects"}, "labels": {0: "objects"}}
    answer_axes: ClassVar = output_axes
    takes_batches = False

    def module(self, network: nn.Module) -> nn.Module:
        return network

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        outputs = outputs | {"boxes": in_image_pixels(outputs["boxes"], shape, self.predictor.spec.preprocessing)}
        rows = self.predictor.answer_rows(outputs["boxes"], outputs["scores"])
        return {name: outputs[name].index_select(0, rows) for name in self.output_axes}

    def prompted(self, network: nn.Module, images: Tensor) -> dict[str, Tensor]:
        if len(network(images)[0]):
            return {}
        name, entries = cast(Detector, network).score_bias
        bias = network.get_parameter(name).detach().clone()
        for _ in range(_MOST_PROMPTS):
            bias[entries] += _PROMPT
            if len(functional_call(network, {name: bias}, images)[0]):
                break
        return {name: bias}

    def made_up_outputs(self, shape: Shape) -> Outputs:
        """Best first. Their scores lie around any threshold, and many overlap."""
        spec, generator = self.predictor.spec, torch.Generator().manual_seed(0)
        corners = torch.rand(_MADE_UP, 4, generator=generator) / 3 + torch.tensor([0, 0, 2, 2]) / 3
        made_up = {
            "boxes": corners * torch.tensor(working_shape(shape, spec.preprocessing)[::-1] * 2),
            "scores": torch.linspace(1, 0, _MADE_UP),
            "labels": torch.arange(_MADE_UP) % len(spec.classes),
            "masks": torch.rand(_MADE_UP, MASK_SIZE, MASK_SIZE, generator=generator),
        }
        return {name: made_up[name] for name in self.output_axes}

    def difference(self, ours: Outputs, theirs: Outputs) -> float:
        """Rounding may swap near ties, or tip an object over a threshold, so the worst tenth of matches is let go."""
        left, right = _rows(ours), _rows(theirs)
        if not (len(left) and len(right)):
            return max((float(each["scores"].max()) for each in (ours, theirs) if len(each["scores"])), default=0.0)
        distances = torch.cdist(left, right, p=torch.inf)
        return float(torch.cat([distances.amin(0), distances.amin(1)]).quantile(0.9, interpolation="higher"))

    def same_answers(self, ours: Outputs, theirs: Outputs) -> Tensor:
        """For each of our more confident objects, whether they have it too."""
        best = ours["scores"] >= 0.5 * ours["scores"][:1].sum()
        alike = box_iou(ours["boxes"][best], theirs["boxes"]) >= 0.75
        return (alike & (ours["labels"][best, None] == theirs["labels"])).any(1)


class OutlineExport(BoxExport):
    output_axes: ClassVar = BoxExport.output_axes | {"masks": {0: "objects"}}
    answer_axes: ClassVar = BoxExport.output_axes | {"masks": {0: "objects", 1: "height", 2: "width"}}

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        found = super().final_outputs(outputs, shape)
        return found | {"masks": paste(found["masks"], found["boxes"], *map(torch.arange, shape))}
