"""From pixels to answers."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from transom.backbones.protocol import Backbone
from transom.errors import InputError, explain_invalid
from transom.models.spec import ModelSpec
from transom.tasks.answers.base import Prediction
from transom.tasks.parts.settings import Settings
from transom.tasks.pixels import Shape

Outputs = dict[str, Tensor]
# The exported network, in PyTorch or in ONNX Runtime: normalised images (B, 3, H, W) -> its outputs by name.
# Where an image gives other than one row of each output, `COUNTS` (B,) says how many.
Runner = Callable[[Tensor], Outputs]
COUNTS = "counts"
# For each layer with rows for the classes, those rows (classes, n). Both its weight and its bias have them.
ClassRows = dict[nn.Module, Tensor]

Said = TypeVar("Said", bound=Prediction)


class Predictor(ABC, Generic[Said]):
    """Builds and runs the one model that `spec` describes."""

    head_type: ClassVar[type[Settings]] = Settings  # the keys of `spec.head`, with the papers' values as defaults
    shape_keys: ClassVar[set[str]] = set()  # those of them that fix the head's tensors
    paper_setting: ClassVar[tuple[int, Shape]] = 1000, (224, 224)  # the classes and size at which the papers count

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        try:
            self.head: Any = self.head_type(**spec.head)
        except ValidationError as error:
            raise explain_invalid("head key", error) from None

    @abstractmethod
    def build(self, backbone: Backbone) -> nn.Module:
        """The network around `backbone`."""

    def head_shape(self) -> dict[str, Any]:
        """Models of one task can take each other's heads where this is equal."""
        return self.head.model_dump(include=self.shape_keys)

    def class_rows(self, network: nn.Module) -> ClassRows:
        """What a later run with other classes matches by name."""
        return {}

    def run_counted_layers(self, network: nn.Module, images: Tensor) -> None:
        """Do the work that the papers count as FLOPs. No step may depend on a value."""
        network(images)

    @abstractmethod
    def runner(self, network: nn.Module) -> Runner: ...

    def with_views(self, multi_scale: bool, flip: bool) -> Self:
        """This predictor, averaging over several scales or over the mirror image."""
        if multi_scale or flip:
            task = self.spec.task
            raise InputError(f"multi-scale and flip testing are for segmenters, and this model's task is {task}")
        return self

    def with_calibration(self, **fitted: Any) -> Self:
        calibration = self.spec.calibration.model_copy(update=fitted)
        return type(self)(self.spec.model_copy(update={"calibration": calibration}))

    @abstractmethod
    def network_input(self, image: Tensor) -> Tensor:
        """One whole image (3, H, W) -> the network's input (3, H', W'). An end-to-end file starts with this."""

    def prepare(self, image: Tensor) -> Tensor:
        """What `predict` needs of one upright image (3, H, W)."""
        return self.network_input(image)

    @abstractmethod
    def predict(self, run: Runner, prepared: Sequence[Tensor]) -> list[Said]:
        """Each image's prediction, with all that a metric needs. No result may depend on its neighbours."""

    @property
    def batch_size(self) -> int:
        """How many images suit a CPU at a time."""
        return 1

    @property
    def threshold(self) -> float | list[float] | None:
        """The model's own least score of an answer: one for all classes, one for each, or none."""
        return None

    def answer(self, prediction: Said, threshold: float | None = None) -> Said:
        """What a user is told of `prediction`, at `threshold` or else at the model's own."""
        return prediction

    @abstractmethod
    def embed(self, network: nn.Module, prepared: Sequence[Tensor]) -> Tensor:
        """(B, C): the mean of each image's last normalised map."""

    @abstractmethod
    def class_heat(self, network: nn.Module, images: Tensor, label: int) -> Tensor:
        """Grad-CAM: where the evidence for `label` lies in `images` (1, 3, H, W), as a coarse map (h, w) from 0 up."""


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
