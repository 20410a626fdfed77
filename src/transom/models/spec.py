"""What a model is, apart from its weights. Model folders and ONNX files both carry this."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, ImageNetInfo


class Preprocessing(BaseModel):
    """How an upright RGB image becomes the network's input."""

    model_config = ConfigDict(extra="forbid")

    size: PositiveInt | None = 224  # a classifier's crop, or else the short side; none keeps the image's own size
    max_size: PositiveInt | None = None  # a limit on the long side
    crop_pct: float = Field(default=0.9, gt=0, le=1)  # a classifier's crop, as a share of the short side
    crop_mode: Literal["center", "squash"] = "center"  # "squash" first stretches the image to a square
    tile: PositiveInt | None = None  # a segmenter works through anything larger in tiles
    interpolation: str = "bicubic"
    mean: tuple[float, ...] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, ...] = IMAGENET_DEFAULT_STD
    black_level: float = 0  # the values of a deep image that become 0 and 1
    white_level: float = 65535
    bands: tuple[int, ...] | None = None  # those of a many-band image that the model sees


class Calibration(BaseModel):
    """What training fitted on the validation images, to turn scores into answers."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    temperature: float = Field(default=1, gt=0)  # a classifier's logits are divided by it
    threshold: float | None = Field(default=None, ge=0, le=1)  # the least score of a reported object
    class_thresholds: list[float] = []  # the least score of each tag
    classes_overlap: bool = True  # whether one object may be reported under several classes


class ModelSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    architecture: str
    options: dict[str, Any] = {}
    task: str = "classify"
    classes: list[str]
    class_ids: list[str] = []  # other names for the classes: ImageNet's synsets
    head: dict[str, Any] = {}
    preprocessing: Preprocessing = Preprocessing()
    calibration: Calibration = Calibration()
    data_flags: dict[str, str] = {}  # the `images`, `labels` and `column` that training was given
    held_out: list[str] = []  # digests of the images that training set aside, where the data had no validation split


def pretrained_spec(architecture: str, options: dict[str, Any], num_classes: int = 1000) -> ModelSpec:
    """A classifier with Swin's classes: ImageNet's where their number says so."""
    subset = {1000: "imagenet-1k", 21841: "imagenet-22k-ms"}.get(num_classes)
    if subset is None:
        return ModelSpec(architecture=architecture, options=options, classes=[str(i) for i in range(num_classes)])
    info = ImageNetInfo(subset)
    names = [info.index_to_description(index) for index in range(num_classes)]
    return ModelSpec(architecture=architecture, options=options, classes=names, class_ids=list(info.label_names()))
