"""What training shows a network, and what it asks of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from torch import Tensor, nn

from transom.backbones.protocol import Stages
from transom.data.dataset import DataSet, Sample
from transom.models.spec import Calibration, Preprocessing
from transom.tasks.parts.fitting import HeadFit
from transom.tasks.parts.mapping import ClassMapping
from transom.tasks.parts.predictor import Predictor
from transom.tasks.parts.settings import Settings
from transom.tasks.pixels import Shape

Chosen = TypeVar("Chosen", bound=Settings)
Target = TypeVar("Target")
Targets = TypeVar("Targets")
Batch = tuple[Tensor, Targets]  # images (B, 3, H, W), and tensors in any nesting of lists, tuples and dicts


class Resolved(NamedTuple):
    """A task's settings with nothing left to the data, and the parts of the model's spec that follow from them.

    The settings whose keys are also the predictor's `head_type`'s are stored as the head.
    """

    settings: Settings
    preprocessing: Preprocessing
    calibration: Calibration = Calibration()


class Objective(ABC, Generic[Chosen, Target, Targets]):
    """Examples and their loss, for one model, its recipe's settings and one training split."""

    settings_type: ClassVar[type[Settings]]  # this task's recipe keys
    tunes = True  # without it, fitting the head is all of training

    def __init__(self, predictor: Predictor[Any], settings: Chosen, mapping: ClassMapping) -> None:
        self.predictor, self.spec, self.settings, self.mapping = predictor, predictor.spec, settings, mapping

    @classmethod
    @abstractmethod
    def resolve(cls, settings: Chosen, data: DataSet) -> Resolved:
        """Fill in what `settings` leaves to the data. Settings that it gave come back the same."""

    @classmethod
    def start_files(cls, settings: Chosen) -> dict[str, Path]:
        """The user's files that `start_head` reads, by what to call them."""
        return {}

    @classmethod
    def settings_for(cls, preprocessing: Preprocessing) -> dict[str, Any]:
        """The settings that `resolve` turns into this `preprocessing`, for a later round of training."""
        return {}

    @classmethod
    def settings_for_backbone(cls, size: int) -> dict[str, Any]:
        """Those that suit a backbone that was trained on squares of `size`."""
        return {}

    @classmethod
    def settings_for_tuning(cls) -> dict[str, Any]:
        """Those that leave out any head that only a frozen backbone with maps can serve."""
        return {}

    def start_head(self, network: nn.Module) -> None:
        """Give a new head on a pretrained backbone its first weights, before it sees any image."""
        return

    def head_fit(self, network: nn.Module, rate: float) -> HeadFit[Any] | None:
        """How this head learns from a frozen backbone, at the peak learning `rate`, if it can."""
        return None

    def shape_group(self, sample: Sample) -> int:
        """Samples of one group are batched together."""
        return 0

    @abstractmethod
    def example_shape(self, samples: Sequence[Sample]) -> Shape:
        """The largest height and width of a training batch."""

    @abstractmethod
    def example(self, sample: Sample) -> tuple[Tensor, Target]:
        """One augmented, normalised image (3, H, W), and what the network should make of it."""

    @abstractmethod
    def collate(self, examples: list[tuple[Tensor, Target]]) -> Batch[Targets]: ...

    @abstractmethod
    def loss(self, network: nn.Module, backbone: Stages, batch: Batch[Targets]) -> Tensor:
        """The mean loss of a batch. `backbone` is the network's own, or a cache that stands for it."""
