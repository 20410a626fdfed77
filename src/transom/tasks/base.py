"""The protocol between a task and the engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from transom.backbones.pyramid import Pyramid
from transom.data.dataset import DataSet, Sample
from transom.models.spec import ModelSpec
from transom.tasks.predictions import Prediction

# The exported network, in PyTorch or in ONNX Runtime: normalised images (B, 3, H, W) -> its outputs by name.
Runner = Callable[[Tensor], dict[str, Tensor]]


class Settings(BaseModel):
    """A group of recipe fields. A key that it lacks is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class ClassMapping(NamedTuple):
    """How one split's labels map to the model's classes."""

    classes: list[int]  # the data's class -> the model's
    mask_codes: dict[int, int]  # a mask's stored value -> the model's class
    colour_masks: bool

    @classmethod
    def of(cls, data: DataSet, split: str, spec: ModelSpec) -> "ClassMapping":
        classes = data.match_classes(split, spec.classes, spec.class_ids)
        codes = {
            value: classes[label] % 256 if label < len(classes) else label for value, label in data.mask_codes.items()
        }
        return cls(classes, codes, data.colour_masks)


@dataclass
class Scores:
    """A split's result. It holds plain data only, so that a checkpoint can keep it."""

    metrics: dict[str, float]
    per_class: dict[str, dict[str, float | None]]
    worst: list[int]  # the samples to show, worst first
    confusion: dict[str, list[Any]] | None = None  # `labels`, and `counts` by truth then prediction
    curves: dict[str, list[float]] = field(default_factory=dict)  # class -> precision at recalls 0, 0.01, ..., 1


class Picture(NamedTuple):
    caption: str
    overlay: Prediction | None = None


class Task(ABC):
    """One kind of problem. An instance serves one model, as `spec` describes it."""

    name: ClassVar[str]
    score_key: ClassVar[str]  # the metric that picks the best model
    settings_type: ClassVar[type[Settings]]  # this task's recipe fields
    paper_setting: ClassVar[tuple[int, tuple[int, int]]]  # the classes and image size at which the papers count
    output_axes: ClassVar[dict[str, dict[int, str]]]  # the exported outputs, and the names of their free axes
    worst_title: ClassVar[str]
    batches_in_export: ClassVar[bool] = True

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    @classmethod
    @abstractmethod
    def resolve(cls, settings: Any, data: DataSet) -> dict[str, Any]:
        """Fill in what `settings` leaves to the data. Returns the spec's `head` and `preprocessing`."""

    @abstractmethod
    def build(self, backbone: Pyramid) -> nn.Module:
        """The network around `backbone`."""

    def backbone_of(self, network: nn.Module) -> Pyramid:
        return next(module for module in network.modules() if isinstance(module, Pyramid))

    def start_head(self, network: nn.Module, samples: Sequence[Sample], mapping: ClassMapping, settings: Any) -> None:
        """Give a new head on a pretrained backbone a better start than chance, from the training `samples`."""
        return

    def shape_group(self, sample: Sample) -> int:
        """Samples of one group are batched together."""
        return 0

    @abstractmethod
    def example(self, sample: Sample, mapping: ClassMapping, settings: Any) -> Any:
        """One augmented training example."""

    @abstractmethod
    def collate(self, examples: list[Any], settings: Any) -> Any:
        """A batch: tensors, in any nesting of lists, tuples and dicts."""

    @abstractmethod
    def loss(self, network: nn.Module, batch: Any, settings: Any) -> Tensor:
        """The mean loss of a batch."""

    @abstractmethod
    def exported(self, network: nn.Module) -> nn.Module:
        """The module that gives `output_axes`' outputs, in order."""

    @abstractmethod
    def evidence(self, outputs: Sequence[Tensor], label: int | None) -> tuple[int, Tensor]:
        """For Grad-CAM, from one image's exported outputs: `label` or the predicted class, and a score for it."""

    def run_counted_layers(self, network: nn.Module, images: Tensor) -> None:
        """Do the work that the papers count as FLOPs. No step may depend on a value."""
        network(images)

    def runner(self, network: nn.Module) -> Runner:
        module, device = self.exported(network), next(network.parameters()).device
        return lambda images: {
            name: output.cpu() for name, output in zip(self.output_axes, module(images.to(device)), strict=True)
        }

    @abstractmethod
    def prepare(self, image: Tensor) -> Any:
        """What `predict` needs of one upright image (3, H, W)."""

    @abstractmethod
    def predict(self, run: Runner, prepared: Sequence[Any]) -> list[Prediction]:
        """No result may depend on its neighbours."""

    def predict_batch_size(self) -> int:
        return 1

    @abstractmethod
    def measure(self, sample: Sample, mapping: ClassMapping, prediction: Any) -> Any:
        """What `summarise` needs of one image. It stays small: every image's is kept."""

    @abstractmethod
    def summarise(self, samples: Sequence[Sample], mapping: ClassMapping, measures: Sequence[Any]) -> Scores: ...

    @abstractmethod
    def pictures(self, sample: Sample, mapping: ClassMapping, prediction: Any) -> list[Picture]:
        """How the report shows one of the worst samples."""


def class_keys(names: Sequence[str]) -> list[str]:
    """Names as dictionary keys: one that repeats gets its index."""
    seen: set[str] = set()
    keys = []
    for index, name in enumerate(names):
        keys.append(f"{name} ({index})" if name in seen else name)
        seen.add(name)
    return keys


def percent(part: float, whole: float) -> float | None:
    return 100 * float(part) / float(whole) if whole else None
