"""A segmenter's exported file."""

from typing import ClassVar

from torch import Tensor, nn

from transom.tasks.dense import SIZE_KEYS
from transom.tasks.parts import ExportSpec, Outputs
from transom.tasks.pixels import Shape
from transom.tasks.scale import working_sides
from transom.tasks.segment.predictor import Segmenter
from transom.tasks.segment.tiling import whole_label_map
from transom.tasks.segment.upernet import to_pixels


class _FullAndCoarse(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        coarse = self.network(images)
        return to_pixels(coarse, images), coarse


class MaskExport(ExportSpec[Segmenter]):
    preprocessing_keys = SIZE_KEYS
    output_axes: ClassVar = {
        "logits": {0: "batch", 2: "height", 3: "width"},
        "coarse_logits": {0: "batch", 2: "rows", 3: "columns"},
    }
    answer_axes: ClassVar = {"ids": {0: "height", 1: "width"}}

    def module(self, network: nn.Module) -> nn.Module:
        return _FullAndCoarse(network)

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        seen = working_sides(shape, self.predictor.spec.preprocessing)
        return {"ids": whole_label_map(outputs["coarse_logits"][0], seen, shape)}
