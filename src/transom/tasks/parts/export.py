"""What an exported file holds, and how it is checked."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from transom.tasks.parts.predictor import Outputs, Predictor, Runner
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

    def prompted(self, network: nn.Module, images: Tensor) -> dict[str, Tensor]:
        """Where the network has no answer for `images`: other values for some parameters, with which it has."""
        return {}

    def made_up_outputs(self, shape: Shape) -> Outputs | None:
        """Where a network may find nothing in a trial image of `shape`: outputs that give the last steps work."""
        return None

    def difference(self, ours: Outputs, theirs: Outputs) -> float:
        """How far two runtimes' outputs are apart. It is infinite where shapes differ, and NaN where a value is."""
        pairs = [(output, theirs[name]) for name, output in ours.items()]
        return float(torch.tensor([(a - b).abs().max() if a.shape == b.shape else torch.inf for a, b in pairs]).max())

    def same_answers(self, ours: Outputs, theirs: Outputs) -> Tensor:
        """For each answer in `ours`, whether `theirs` gives it too."""
        return (ours["logits"].argmax(1) == theirs["logits"].argmax(1)).flatten()
