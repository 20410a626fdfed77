"""Segmenting an image of any size, a band of rows at a time, so that memory never holds pixels x classes."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from transom.ops.tracing import at_least, packed
from transom.tasks.parts import Outputs
from transom.tasks.parts.tiles import Tiles, ceil_div
from transom.tasks.pixels import Shape
from transom.tasks.scale import sides_of
from transom.tasks.segment.upernet import STRIDE

Logits = Callable[[Tensor], Tensor]  # pixels (3, H, W) -> logits (classes, H / 4, W / 4)

_ALIGN = 32 // STRIDE  # tiles start on the coarsest map's grid
_BAND = 1 << 21  # logits in a band of output rows


def _cells_over(pixels: Tensor) -> Tensor:
    return ceil_div(pixels, STRIDE)


class LogitTiles(Tiles):
    """Tiles of about `tile` pixels, each overlapping the next by an eighth of that. Logits are blended there."""

    def __init__(self, tile: int) -> None:
        self.tile = max(tile // STRIDE, 2 * _ALIGN)  # in cells, as is the overlap
        self.overlap = self.tile // 8

    def counts(self, sides: Tensor) -> Tensor:
        return ceil_div(_cells_over(sides) - self.overlap, self.tile - self.overlap).clamp(min=1)

    def spans(self, places: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        """`bounds` in cells. It serves for one axis too."""
        cells, counts = _cells_over(sides), self.counts(sides)
        starts, next_starts = (
            ((each * (cells - self.overlap)).double() / counts.double() / _ALIGN).round().long() * _ALIGN
            for each in (places, places + 1)
        )
        return starts, torch.where(places + 1 < counts, (next_starts + self.overlap).minimum(cells), cells)

    def bounds(self, places: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        starts, ends = self.spans(places, sides)
        return starts * STRIDE, ends * STRIDE

    def weights(self, place: Tensor, side: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """Along one axis: a tile's `length` cells, and its share in each. Only the next tiles have the rest."""
        near = place + torch.tensor([[-1], [0], [1]])
        starts, ends = self.spans(near, side)
        cells = starts[1] + torch.arange(length)
        ramps = ((cells - starts).float() + 0.5).minimum((ends - cells).float() - 0.5).clamp(min=0)
        ramps = ramps * ((near >= 0) & (near < self.counts(side))).float()
        return cells, ramps[1] / ramps.sum(0)

    def kept(self, outputs: Outputs, number: Tensor, seen: Shape) -> Outputs:
        """`logits` (cells, classes), weighted, and the place of each of these `cells` in the whole flattened map."""
        logits, sides = outputs["coarse_logits"][0].permute(1, 2, 0), sides_of(seen).long()
        place = self.places(number, sides)
        (rows, down), (columns, across) = (self.weights(place[i], sides[i], logits.shape[i]) for i in (0, 1))
        weighted = packed(logits * (down[:, None] * across)[..., None])
        return {"logits": weighted.flatten(0, 1), "cells": (rows[:, None] * _cells_over(sides[1]) + columns).flatten()}

    def joined(self, kept: Outputs, seen: Shape) -> Outputs:
        rows, columns = ((side - 1) // STRIDE + 1 for side in seen)
        logits = kept["logits"].T
        sums = logits.new_zeros(logits.shape[0], rows * columns).scatter_add(1, kept["cells"].expand_as(logits), logits)
        return {"coarse_logits": sums.unflatten(1, (rows, columns))[None]}


Taps = tuple[Tensor, Tensor, Tensor]  # along one axis: each output's two cells, and the second one's share


def _taps(outputs: int, pixels: Tensor | int) -> Taps:
    """Bilinear sampling of the cells over `pixels`, at `outputs` places."""
    last = torch.as_tensor((pixels - 1) // STRIDE)
    place = (torch.arange(outputs, dtype=torch.float64) + 0.5) * pixels / outputs / STRIDE - 0.5
    place = place.clamp(min=0).minimum(last)
    low = place.long()
    return low, (low + 1).minimum(last.long()), (place - low).float()


def _sample(cells: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """Logits (h, w, classes) -> (rows, columns, classes)."""
    (left, right, across), (low, high, down) = columns, rows
    wide = cells.index_select(1, left).lerp_(cells.index_select(1, right), across[:, None])
    return wide.index_select(0, low).lerp_(wide.index_select(0, high), down[:, None, None])


def rows_a_band(width: int, classes: int) -> int:
    return at_least(_BAND // (width * classes), STRIDE)


def label_rows(logits: Tensor, seen: Tensor, output: Shape, rows: Tensor) -> Tensor:
    """Class ids (n, W) for `rows` (n,) of the output, from the logits (classes, h, w) of an image resized to `seen`."""
    low, high, share = (part.index_select(0, rows) for part in _taps(output[0], seen[0]))
    cells, own = logits.index_select(1, torch.cat([low, high])).permute(1, 2, 0), torch.arange(rows.shape[0])
    return _sample(cells, (own, own + rows.shape[0], share), _taps(output[1], seen[1])).argmax(2).to(torch.uint8)


def _along(tiles: LogitTiles, pixels: int) -> list[tuple[tuple[int, int], Tensor]]:
    """Each tile's span of cells along one side, and its share in them."""
    side, found = torch.tensor(pixels), []
    for place in torch.arange(int(tiles.counts(side))):
        start, end = map(int, tiles.spans(place, side))
        found.append(((start, end), tiles.weights(place, side, end - start)[1]))
    return found


class LogitRows:
    """One view's logits at the output's size. Ask for rows from top to bottom: tiles run when first needed."""

    def __init__(self, logits: Logits, image: Tensor, output: Shape, tile: int | None) -> None:
        self.logits, self.image = logits, image
        tiles = LogitTiles(tile or max(image.shape[1:]) + STRIDE)
        self.waiting, self.across = (_along(tiles, side) for side in image.shape[1:])
        self.row_taps = _taps(output[0], image.shape[1])
        self.column_taps = _taps(output[1], image.shape[2])
        columns = -(-image.shape[2] // STRIDE)
        self.first, self.held = 0, torch.zeros(0, columns, 0)  # cell rows from `first` on: (rows, columns, classes)

    def _run_tile_row(self, keep_from: int) -> None:
        (top, bottom), row_weights = self.waiting.pop(0)
        keep_from = min(keep_from, top)
        kept, self.first = self.held[keep_from - self.first :].clone(), keep_from
        for (left, right), column_weights in self.across:
            tile = self.logits(self.image[:, top * STRIDE : bottom * STRIDE, left * STRIDE : right * STRIDE])
            if left == 0:
                self.held = torch.zeros(bottom - self.first, kept.shape[1], len(tile))
                self.held[: len(kept), :, : kept.shape[2]] = kept
            weights = row_weights[:, None, None] * column_weights[:, None]
            self.held[top - self.first :, left:right].addcmul_(tile.permute(1, 2, 0), weights)

    def rows(self, start: int, end: int) -> Tensor:
        """Output rows `start` to `end`: (rows, W, classes)."""
        low, high, share = (part[start:end] for part in self.row_taps)
        top, bottom = int(low[0]), int(high[-1])
        while self.waiting and self.waiting[0][0][0] <= bottom:
            self._run_tile_row(keep_from=top)
        cells = self.held[top - self.first : bottom + 1 - self.first]
        return _sample(cells, (low - top, high - top, share), self.column_taps)


def label_map(views: Sequence[tuple[LogitRows, bool]], output: Shape, classes: int) -> np.ndarray:
    """Class ids (H, W) from the mean probability over `views`, each with whether it is mirrored."""
    ids = np.empty(output, np.uint8)
    band = rows_a_band(output[1], classes)
    for start in range(0, output[0], band):
        parts = (
            view.rows(start, start + band).flip(1) if mirrored else view.rows(start, start + band)
            for view, mirrored in views
        )
        scores = next(parts) if len(views) == 1 else sum((part.softmax(2) for part in parts), torch.zeros(()))
        ids[start : start + band] = scores.numpy().argmax(2)
    return ids
