"""The protocol between a task and everything above it."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor, nn

from transom.backbones.pyramid import Pyramid
from transom.data.dataset import DataSet, Sample
from transom.errors import InputError, explain_invalid
from transom.models.spec import Calibration, ModelSpec, Preprocessing
from transom.tasks.answers.predictions import Prediction
from transom.tasks.features import last_norm
from transom.tasks.grad_cam import pooled_heat, recorded_outputs
from transom.tasks.pixels import Shape

Outputs = dict[str, Tensor]
# The exported network, in PyTorch or in ONNX Runtime: normalised images (B, 3, H, W) -> its outputs by name.
# Where an image gives other than one row of each output, `COUNTS` (B,) says how many.
Runner = Callable[[Tensor], Outputs]
COUNTS = "counts"


class Settings(BaseModel):
    """A group of recipe fields. A key that it lacks is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Resolved(NamedTuple):
    """A task's settings with nothing left to the data, and the parts of the model's spec that follow from them."""

    settings: Any
    head: dict[str, Any]
    preprocessing: Preprocessing
    calibration: Calibration = Calibration()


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
    by_threshold: dict[str, list[Any]] = field(default_factory=dict)  # `threshold`, and each metric at those
    reliability: dict[str, list[Any]] = field(default_factory=dict)  # `confidence`, `accuracy` and `images`, by bin


class Review(NamedTuple):
    """One image, measured."""

    row: dict[str, Any]  # for a table; every image has the same keys
    doubt: float  # from 0 to 1: how much speaks against its labels
    reason: str  # what does, if anything


class Picture(NamedTuple):
    caption: str
    overlay: Prediction | None = None


class Task(ABC):
    """One kind of problem. An instance serves one model, as `spec` describes it."""

    name: ClassVar[str]
    score_key: ClassVar[str]  # the metric that picks the best model
    settings_type: ClassVar[type[Settings]]  # this task's recipe fields
    head_type: ClassVar[type[Settings]] = Settings  # the keys of `spec.head`, with the papers' values as defaults
    shape_keys: ClassVar[set[str]] = set()  # those of them that fix the head's tensors
    preprocessing_keys: ClassVar[set[str]]  # the fields of `spec.preprocessing` that size its input
    calibration_keys: ClassVar[set[str]] = set()  # the fields of `spec.calibration` that it uses
    paper_setting: ClassVar[tuple[int, Shape]]  # the classes and image size at which the papers count
    output_axes: ClassVar[dict[str, dict[int, str]]]  # the exported outputs, and the names of their free axes
    answer_axes: ClassVar[dict[str, dict[int, str]]]  # the same for `final_outputs`
    worst_title: ClassVar[str]
    batches_in_export: ClassVar[bool] = True
    has_results_file: ClassVar[bool] = False

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        try:
            self.head = self.head_type(**spec.head).model_dump()
        except ValidationError as error:
            raise explain_invalid("head key", error) from None

    # Building and training

    @classmethod
    @abstractmethod
    def resolve_settings(cls, settings: Any, data: DataSet) -> Resolved:
        """Fill in what `settings` leaves to the data. Settings that it gave come back the same."""

    @abstractmethod
    def build(self, backbone: Pyramid) -> nn.Module:
        """The network around `backbone`."""

    def head_shape(self) -> dict[str, Any]:
        """Models of one task and the same classes can take each other's heads where this is equal."""
        return {key: self.head[key] for key in self.shape_keys}

    def backbone_of(self, network: nn.Module) -> Pyramid:
        return next(module for module in network.modules() if isinstance(module, Pyramid))

    @classmethod
    def start_files(cls, settings: Any) -> dict[str, Path]:
        """The user's files that `start_head` reads, by what to call them."""
        return {}

    def start_head(self, network: nn.Module, samples: Sequence[Sample], mapping: ClassMapping, settings: Any) -> None:
        """Give a new head on a pretrained backbone a better start than chance, from the training `samples`."""
        return

    def shape_group(self, sample: Sample) -> int:
        """Samples of one group are batched together."""
        return 0

    def example_shape(self, samples: Sequence[Sample], settings: Any) -> Shape:
        """The largest height and width of a training batch."""
        return settings.image_size, settings.image_size

    @abstractmethod
    def example(self, sample: Sample, mapping: ClassMapping, settings: Any) -> Any:
        """One augmented training example."""

    @abstractmethod
    def collate(self, examples: list[Any], settings: Any) -> Any:
        """A batch: tensors, in any nesting of lists, tuples and dicts."""

    @abstractmethod
    def loss(self, network: nn.Module, batch: Any, settings: Any) -> Tensor:
        """The mean loss of a batch."""

    def run_counted_layers(self, network: nn.Module, images: Tensor) -> None:
        """Do the work that the papers count as FLOPs. No step may depend on a value."""
        network(images)

    # Predicting

    def runner(self, network: nn.Module) -> Runner:
        module, device = self.exported(network), next(network.parameters()).device
        return lambda images: {
            name: output.cpu() for name, output in zip(self.output_axes, module(images.to(device)), strict=True)
        }

    def with_views(self, multi_scale: bool, flip: bool) -> Self:
        """This task, averaging over several scales or over the mirror image."""
        if multi_scale or flip:
            raise InputError(f"multi-scale and flip testing are for segmenters, and this model's task is {self.name}")
        return self

    @abstractmethod
    def prepare(self, image: Tensor) -> Any:
        """What `predict` needs of one upright image (3, H, W)."""

    @abstractmethod
    def predict(self, run: Runner, prepared: Sequence[Any]) -> list[Prediction]:
        """Each image's prediction, with all that a metric needs. No result may depend on its neighbours."""

    def predict_batch_size(self) -> int:
        """How many images suit a CPU at a time."""
        return 1

    @property
    def threshold(self) -> float | list[float] | None:
        """The model's own least score of an answer: one for all classes, one for each, or none."""
        return None

    def answer(self, prediction: Any, threshold: float | None = None) -> Prediction:
        """What a user is told of `prediction`, at `threshold` or else at the model's own."""
        return prediction

    @abstractmethod
    def embed(self, network: nn.Module, prepared: Sequence[Any]) -> Tensor:
        """(B, C): the mean of each image's last normalised map."""

    def evidence(self, outputs: Sequence[Tensor], label: int) -> Tensor:
        """A score for the class `label`, from one image's exported outputs."""
        return outputs[0][0, label]

    def class_heat(self, network: nn.Module, images: Tensor, label: int) -> Tensor:
        """Grad-CAM: where the evidence for `label` lies in `images` (1, 3, H, W), as a coarse map (h, w) from 0 up."""
        with recorded_outputs(last_norm(network)) as maps:
            score = self.evidence(self.exported(network)(images), label)
        return pooled_heat(score, maps[0])

    # Measuring

    def measure(self, sample: Sample, mapping: ClassMapping, prediction: Any) -> Any:
        """What `summarise` needs of one image. It stays small: every image's is kept."""
        return prediction

    def calibrated(
        self, samples: Sequence[Sample], mapping: ClassMapping, measures: Sequence[Any]
    ) -> tuple[Self, Sequence[Any]]:
        """This task with a calibration fitted to `measures`, and the measures as it would have given them."""
        return self, measures

    def with_calibration(self, **fitted: Any) -> Self:
        calibration = self.spec.calibration.model_copy(update=fitted)
        return type(self)(self.spec.model_copy(update={"calibration": calibration}))

    @abstractmethod
    def summarise(self, samples: Sequence[Sample], mapping: ClassMapping, measures: Sequence[Any]) -> Scores: ...

    @abstractmethod
    def review(self, sample: Sample, mapping: ClassMapping, measure: Any) -> Review: ...

    @abstractmethod
    def pictures(self, sample: Sample, mapping: ClassMapping, prediction: Any) -> list[Picture]:
        """How a report shows one sample."""

    def results_file(self, data: DataSet, split: str, measures: Sequence[Any]) -> Any:
        """With `has_results_file`: the JSON that the field's own scorer takes."""
        raise InputError(f"a COCO results file holds objects, and this model's task is {self.name}")

    # Exporting

    @abstractmethod
    def exported(self, network: nn.Module) -> nn.Module:
        """The module that gives `output_axes`' outputs, in order."""

    @abstractmethod
    def network_input(self, image: Tensor) -> Tensor:
        """One whole image (3, H, W) -> the network's input (3, H', W'). An end-to-end file starts with this."""

    @abstractmethod
    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        """That image's outputs -> its answer, in the pixels of its `shape`. An end-to-end file ends with this."""

    def prompted(self, network: Any, images: Tensor) -> dict[str, Tensor]:
        """Where the network has no answer for `images`: other values for some parameters, with which it has."""
        return {}

    def made_up_outputs(self, shape: Shape) -> Outputs | None:
        """Where a network may find nothing in a trial image of `shape`: outputs that give the last steps work."""
        return None

    def output_difference(self, ours: Outputs, theirs: Outputs) -> float:
        """How far two runtimes' outputs are apart. It is infinite where shapes differ, and NaN where a value is."""
        pairs = [(output, theirs[name]) for name, output in ours.items()]
        return float(torch.tensor([(a - b).abs().max() if a.shape == b.shape else torch.inf for a, b in pairs]).max())

    def same_answers(self, ours: Outputs, theirs: Outputs) -> Tensor:
        """For each answer in `ours`, whether `theirs` gives it too."""
        return (ours["logits"].argmax(1) == theirs["logits"].argmax(1)).flatten()


def run_each(run: Runner, images: Sequence[Tensor]) -> list[Outputs]:
    """Each image's own outputs. Only images (3, H, W) of one size share a batch, since padding would change them."""
    by_shape, results = defaultdict(list), {}
    for index, image in enumerate(images):
        by_shape[image.shape].append(index)
    for indices in by_shape.values():
        outputs = run(torch.stack([images[index] for index in indices]))
        counts = outputs.pop(COUNTS).tolist() if COUNTS in outputs else 1
        parts = {name: output.split(counts) for name, output in outputs.items()}
        for place, index in enumerate(indices):
            results[index] = {name: part[place] for name, part in parts.items()}
    return [results[index] for index in range(len(images))]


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
