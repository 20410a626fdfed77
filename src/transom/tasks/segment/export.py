"""A segmenter's exported file."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from transom.tasks.dense import SIZE_KEYS
from transom.tasks.parts import ExportSpec, Outputs, Runner
from transom.tasks.parts.export import InPieces, rows_of_piece
from transom.tasks.parts.tiles import Tiles, ceil_div
from transom.tasks.pixels import Shape
from transom.tasks.scale import sides_of, working_shape, working_sides
from transom.tasks.segment.predictor import Segmenter
from transom.tasks.segment.tiling import LogitRows, LogitTiles, label_map, label_rows, rows_a_band
from transom.tasks.segment.upernet import STRIDE, to_pixels


class _FullAndCoarse(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        coarse = self.network(images)
        return to_pixels(coarse, images), coarse


class _Stripes(nn.Module):
    """Logits in which every class wins somewhere, by the pixels and by the place in the input."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes

    def forward(self, images: Tensor) -> Tensor:
        cells = images[:, :1, ::STRIDE, ::STRIDE]
        place = (torch.arange(cells.shape[2])[:, None] + torch.arange(cells.shape[3])).float()
        return (cells + place / 3 + torch.arange(self.classes).float()[:, None, None]).sin()


class MaskExport(InPieces, ExportSpec[Segmenter]):
    preprocessing_keys = SIZE_KEYS
    output_axes: ClassVar = {
        "logits": {0: "batch", 2: "height", 3: "width"},
        "coarse_logits": {0: "batch", 2: "rows", 3: "columns"},
    }
    answer_axes: ClassVar = {"ids": {0: "height", 1: "width"}}

    def module(self, network: nn.Module) -> nn.Module:
        return _FullAndCoarse(network)

    @property
    def tiles(self) -> Tiles | None:
        tile = self.predictor.spec.preprocessing.tile
        return LogitTiles(tile) if tile else None

    def piece_count(self, outputs: Outputs, shape: Shape) -> Tensor:
        return ceil_div(sides_of(shape)[0].long(), rows_a_band(shape[1], len(self.predictor.spec.classes)))

    def final_piece(self, outputs: Outputs, shape: Shape, number: Tensor) -> Outputs:
        """A band of rows."""
        spec = self.predictor.spec
        rows = rows_of_piece(shape[0], rows_a_band(shape[1], len(spec.classes)), number)
        return {"ids": label_rows(outputs["coarse_logits"][0], working_sides(shape, spec.preprocessing), shape, rows)}

    def predicted(self, run: Runner, pixels: Tensor, shape: Shape) -> Outputs:
        spec = self.predictor.spec
        height, width = working_shape(shape, spec.preprocessing)
        if spec.preprocessing.fixed_shape:
            logits = run(pixels[None])["coarse_logits"][0, :, : -(-height // STRIDE), : -(-width // STRIDE)]
            rows = LogitRows(lambda _: logits, pixels[:, :height, :width], shape, None)
        else:
            rows = LogitRows(lambda tile: run(tile[None])["coarse_logits"][0], pixels, shape, spec.preprocessing.tile)
        return {"ids": torch.from_numpy(label_map([(rows, False)], shape, len(spec.classes)))}

    def stand_in(self) -> nn.Module:
        return _FullAndCoarse(_Stripes(len(self.predictor.spec.classes)))
