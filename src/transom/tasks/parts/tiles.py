"""Working through a large image in tiles."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from transom.tasks.parts.predictor import Outputs
from transom.tasks.pixels import Shape
from transom.tasks.scale import sides_of


def ceil_div(total: Tensor, part: Tensor | int) -> Tensor:
    return (total + part - 1) // part


class Tiles(ABC):
    """A grid over an image whose shape at the working scale is `seen`. Tiles are numbered row by row.

    An end-to-end file traces these steps with free sizes, so none may branch on a size or a number.
    """

    @abstractmethod
    def counts(self, sides: Tensor) -> Tensor:
        """How many tiles (2,) lie down and across an image of `sides` (2,)."""

    @abstractmethod
    def bounds(self, places: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        """For tiles' rows and columns (..., 2): their top and left, and their bottom and right, each (..., 2)."""

    @abstractmethod
    def kept(self, outputs: Outputs, number: Tensor, seen: Shape) -> Outputs:
        """The network's outputs for one tile -> rows (n, ...), which are laid end to end with the other tiles'."""

    @abstractmethod
    def joined(self, kept: Outputs, seen: Shape) -> Outputs:
        """All tiles' rows -> outputs like the network's, for the whole image."""

    def places(self, numbers: Tensor, sides: Tensor) -> Tensor:
        """Tiles' numbers (...) -> their rows and columns (..., 2)."""
        across = self.counts(sides)[1]
        return torch.stack([numbers // across, numbers % across], -1)

    def windows(self, seen: Shape) -> tuple[Tensor, Tensor]:
        """Every tile's `bounds`."""
        sides = sides_of(seen).long()
        down, across = self.counts(sides).unbind()
        total = (down * across).item()
        torch._check(total > 0)  # a tracer cannot see that
        return self.bounds(self.places(torch.arange(total), sides), sides)
