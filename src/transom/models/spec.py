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
    white_level: PositiveInt = 65535  # what a 16-bit image is divided by


class ModelSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    architecture: str
    options: dict[str, Any] = {}
    task: str = "classify"
    classes: list[str]
    class_ids: list[str] = []  # other names for the classes: ImageNet's synsets
    head: dict[str, Any] = {}
    preprocessing: Preprocessing = Preprocessing()
    held_out: list[str] = []  # digests of the images that training set aside, where the data had no validation split


def pretrained_spec(architecture: str, options: dict[str, Any], num_classes: int = 1000) -> ModelSpec:
    """A classifier with Swin's classes: ImageNet's where their number says so."""
    subset = {1000: "imagenet-1k", 21841: "imagenet-22k-ms"}.get(num_classes)
    if subset is None:
        return ModelSpec(architecture=architecture, options=options, classes=[str(i) for i in range(num_classes)])
    info = ImageNetInfo(subset)
    names = [info.index_to_description(index) for index in range(num_classes)]
    return ModelSpec(architecture=architecture, options=options, classes=names, class_ids=list(info.label_names()))
