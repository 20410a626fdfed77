"""What an exported file holds, and how it is checked."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from transom.tasks.parts.predictor import Outputs, Predictor, Runner
from transom.tasks.parts.tiles import Tiles
from transom.tasks.pixels import Shape

Own = TypeVar("Own", bound=Predictor)
Axes = dict[str, dict[int, str]]  # outputs by name, and the names of their free axes


class ExportSpec(ABC, Generic[Own]):
    output_axes: ClassVar[Axes]  # of the network
    preprocessing_keys: ClassVar[set[str]]  # the fields of `spec.preprocessing` that size the input
    calibration_keys: ClassVar[set[str]] = set()  # the fields of `spec.calibration` that the task uses
    takes_batches: ClassVar[bool] = True

    def __init__(self, predictor: Own) -> None:
        self.predictor = predictor

    @property
    @abstractmethod
    def answer_axes(self) -> Axes:
        """Those of `final_outputs`."""

    @abstractmethod
    def module(self, network: nn.Module) -> nn.Module:
        """The module that gives `output_axes`' outputs, in order."""

    def runner(self, network: nn.Module) -> Runner:
        """Every exported output, from PyTorch."""
        module = self.module(network)
        return lambda images: dict(zip(self.output_axes, module(images), strict=True))

    @abstractmethod
    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        """One image's outputs -> its answer, in the pixels of its `shape`. An end-to-end file ends with this."""

    @property
    def tiles(self) -> Tiles | None:
        """The tiles in which `predict` gives the network a large image, if it does."""
        return None

    def predicted(self, run: Runner, pixels: Tensor, shape: Shape) -> Outputs:
        """What `final_outputs` must give, by `predict`'s own steps from an image's `network_input`, `pixels`."""
        return self.final_outputs(run(pixels[None]), shape)

    def prompted(self, network: nn.Module, images: Tensor) -> dict[str, Tensor]:
        """Where the network has no answer for `images`: other values for some parameters, with which it has."""
        return {}

    def stand_in(self) -> nn.Module | None:
        """Where a network may say little of a trial image: a `module` that gives the steps after it work."""
        return None

    def difference(self, ours: Outputs, theirs: Outputs) -> float:
        """How far two runtimes' outputs are apart. It is infinite where shapes differ, and NaN where a value is."""
        pairs = [(output, theirs[name]) for name, output in ours.items()]
        return float(torch.tensor([(a - b).abs().max() if a.shape == b.shape else torch.inf for a, b in pairs]).max())

    def same_answers(self, ours: Outputs, theirs: Outputs) -> Tensor:
        """For each answer in `ours`, whether `theirs` gives it too."""
        first = next(iter(self.output_axes))
        return (ours[first].argmax(1) == theirs[first].argmax(1)).flatten()


class InPieces(ABC):
    """For an answer that would take too much memory to work out at once. Its pieces are laid end to end."""

    @abstractmethod
    def piece_count(self, outputs: Outputs, shape: Shape) -> Tensor:
        """A scalar, of at least 1."""

    @abstractmethod
    def final_piece(self, outputs: Outputs, shape: Shape, number: Tensor) -> Outputs:
        """Some rows of each of the final outputs."""

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        numbers = torch.arange(int(self.piece_count(outputs, shape)))
        pieces = [self.final_piece(outputs, shape, number) for number in numbers]
        return {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}


def rows_of_piece(total: int, step: int, number: Tensor) -> Tensor:
    """The indices (n,) of one piece, where `total` rows are taken `step` at a time."""
    return (torch.arange(total) // step == number).nonzero()[:, 0]
