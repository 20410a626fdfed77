"""The tiles of a large image, and their heat as one map."""

import torch
from torch import Tensor

from transom.tasks.anomaly.bank import STRIDE
from transom.tasks.parts import Outputs
from transom.tasks.parts.tiles import Tiles, ceil_div
from transom.tasks.pixels import Shape
from transom.tasks.scale import sides_of

STEP = 32  # every side is a multiple of it, so that no backbone pads: a padded edge looks like a defect
_OVERLAP = 2  # in steps


class HeatTiles(Tiles):
    """Tiles of at most `tile` pixels and nearly one size. Where they overlap, the heat is their mean."""

    def __init__(self, tile: int) -> None:
        self.reach = max(1, tile // STEP - _OVERLAP)

    def counts(self, sides: Tensor) -> Tensor:
        return ceil_div((sides // STEP - _OVERLAP).clamp(min=1), self.reach)

    def bounds(self, places: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        counts, free = self.counts(sides), (sides // STEP - _OVERLAP).clamp(min=0)
        return places * free // counts * STEP, (((places + 1) * free // counts + _OVERLAP) * STEP).minimum(sides)

    def kept(self, outputs: Outputs, number: Tensor, seen: Shape) -> Outputs:
        """`heat` (cells,), and the place of each of these `cells` in the whole flattened map."""
        heat, sides = outputs["heat"][0], sides_of(seen).long()
        first = self.bounds(self.places(number, sides), sides)[0] // STRIDE
        rows, columns = (first[axis] + torch.arange(heat.shape[axis]) for axis in (0, 1))
        return {"heat": heat.flatten(), "cells": (rows[:, None] * (sides[1] // STRIDE) + columns).flatten()}

    def joined(self, kept: Outputs, seen: Shape) -> Outputs:
        rows, columns = ((side - 1) // STRIDE + 1 for side in seen)
        heat, blank = kept["heat"], kept["heat"].new_zeros(rows * columns)
        sums, counts = (blank.scatter_add(0, kept["cells"], values) for values in (heat, torch.ones_like(heat)))
        return {"heat": (sums / counts).unflatten(0, (rows, columns))[None]}

    def cut(self, pixels: Tensor) -> list[Tensor]:
        """(3, H, W) -> its tiles."""
        starts, ends = (each.tolist() for each in self.windows((pixels.shape[1], pixels.shape[2])))
        return [pixels[:, top:bottom, left:right] for (top, left), (bottom, right) in zip(starts, ends, strict=True)]
