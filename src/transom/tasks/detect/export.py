"""A detector's exported file. Two runtimes' detections in one image may differ in order and number."""

from functools import partial
from typing import ClassVar, cast

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torchvision.ops import box_iou

from transom.ops.tracing import at_least
from transom.tasks.dense import SIZE_KEYS
from transom.tasks.detect.detector import Detector
from transom.tasks.detect.masks import paste
from transom.tasks.detect.predictor import BoxPredictor
from transom.tasks.detect.roi import MASK_SIZE
from transom.tasks.detect.tiling import BoxTiles, detect_in_tiles
from transom.tasks.parts import ExportSpec, Outputs, Runner, run_each
from transom.tasks.parts.export import InPieces, rows_of_piece
from transom.tasks.parts.tiles import Tiles, ceil_div
from transom.tasks.pixels import Shape, shape_of
from transom.tasks.scale import in_image_pixels, sides_of

_MADE_UP = 16
_PIXELS_A_PIECE = 1 << 24
_PROMPT, _MOST_PROMPTS = 2, 15  # added to the logits each time


def _rows(outputs: Outputs) -> Tensor:
    """One row an object, with boxes in hundreds of pixels so that one tolerance serves all columns."""
    parts = [x.float() / (100 if name == "boxes" else 1) for name, x in outputs.items()]
    return torch.cat([x[:, None] if x.ndim == 1 else x.flatten(1) for x in parts], 1)


class _MadeUpObjects(nn.Module):
    """Half lie on top of each other, and half anywhere. Their scores span any threshold, and follow the pixels."""

    def __init__(self, classes: int, outputs: int) -> None:
        super().__init__()
        self.classes, self.outputs, generator = classes, outputs, torch.Generator().manual_seed(0)
        corners = torch.rand(_MADE_UP, 4, generator=generator) / 5 + torch.tensor([0, 0, 0.8, 0.8])
        corners[1::2] = corners[1::2] / 4 + 0.75 * torch.rand(_MADE_UP // 2, 2, generator=generator).repeat(1, 2)
        self.corners = nn.Buffer(corners)
        self.patches = nn.Buffer(torch.rand(_MADE_UP, MASK_SIZE, MASK_SIZE, generator=generator))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        boxes = self.corners * sides_of(shape_of(images)).float().flip(0).repeat(2)
        strength, labels = 1 - images.mean().sigmoid() / 100, (torch.arange(_MADE_UP) + images.shape[3]) % self.classes
        return (boxes, torch.linspace(1, 0, _MADE_UP) * strength, labels, self.patches * strength)[: self.outputs]


class BoxExport(ExportSpec[BoxPredictor]):
    preprocessing_keys = SIZE_KEYS | {"tile_overlap"}
    calibration_keys: ClassVar = {"threshold", "classes_overlap"}
    output_axes: ClassVar = {"boxes": {0: "objects"}, "scores": {0: "objects"}, "labels": {0: "objects"}}
    answer_axes: ClassVar = output_axes
    takes_batches = False

    def module(self, network: nn.Module) -> nn.Module:
        return network

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        return self._reported(outputs, shape)

    def _reported(self, outputs: Outputs, shape: Shape) -> Outputs:
        outputs = outputs | {"boxes": in_image_pixels(outputs["boxes"], shape, self.predictor.spec.preprocessing)}
        rows = self.predictor.answer_rows(outputs["boxes"], outputs["scores"])
        return {name: outputs[name].index_select(0, rows) for name in self.output_axes}

    @property
    def tiles(self) -> Tiles | None:
        preprocessing = self.predictor.spec.preprocessing
        return BoxTiles(preprocessing.tile, preprocessing.tile_overlap) if preprocessing.tile else None

    def predicted(self, run: Runner, pixels: Tensor, shape: Shape) -> Outputs:
        preprocessing = self.predictor.spec.preprocessing
        if not preprocessing.tile:
            return super().predicted(run, pixels, shape)
        found = detect_in_tiles(partial(run_each, run), pixels, preprocessing.tile, preprocessing.tile_overlap)
        return self.final_outputs(found, shape)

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

    def stand_in(self) -> nn.Module:
        return _MadeUpObjects(len(self.predictor.spec.classes), len(self.output_axes))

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


def _masks_a_piece(shape: Shape) -> int:
    return at_least(_PIXELS_A_PIECE // (shape[0] * shape[1]), 1)


class OutlineExport(InPieces, BoxExport):
    output_axes: ClassVar = BoxExport.output_axes | {"masks": {0: "objects"}}
    answer_axes: ClassVar = BoxExport.output_axes | {"masks": {0: "objects", 1: "height", 2: "width"}}

    def piece_count(self, outputs: Outputs, shape: Shape) -> Tensor:
        reported = torch.ones_like(self._reported(outputs, shape)["labels"]).sum()
        return ceil_div(reported, _masks_a_piece(shape)).clamp(min=1)

    def final_piece(self, outputs: Outputs, shape: Shape, number: Tensor) -> Outputs:
        """A few objects."""
        found = self._reported(outputs, shape)
        rows = rows_of_piece(found["labels"].shape[0], _masks_a_piece(shape), number)
        found = {name: column.index_select(0, rows) for name, column in found.items()}
        return found | {"masks": paste(found["masks"], found["boxes"], *map(torch.arange, shape))}
