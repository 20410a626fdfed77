"""What a model is, apart from its weights. Model folders and ONNX files both carry this."""

import base64
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, ImageNetInfo

Side = Annotated[int, Field(ge=1, le=8192)]  # of a crop, or an image's short side
Scale = Annotated[float, Field(ge=1 / 64, le=8)]
Share = Annotated[float, Field(ge=0, le=1)]
PATCHED = ("lgvit_tiny", "win_tiny")  # their pretrained weights are Swin's with a shipped patch
_IDENTITY_BYTES = 32


def is_local_path(flag: str, value: str) -> bool:
    """Whether one of the `data_flags` is an absolute path, on any system."""
    return flag in ("images", "labels") and bool(PureWindowsPath(value).anchor)


class TrainedSizes(BaseModel):
    """The training images of a model that takes pixels as they come, and so knows only their scale."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    short_sides: tuple[PositiveInt, PositiveInt]  # the least and the greatest
    aspect: float | None = Field(default=None, ge=1)  # long side over short, where all are frames of one shape


class Preprocessing(BaseModel):
    """How an upright RGB image becomes the network's input."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    size: Side | None = 224  # a classifier's crop, or else the short side; none multiplies the sides by `scale`
    max_size: PositiveInt | None = None  # a limit on the long side
    scale: Scale = 1
    trained_sizes: TrainedSizes | None = None
    fixed_shape: tuple[Side, Side] | None = None  # the only height and width that an exported file takes
    crop_pct: float = Field(default=0.9, ge=0.1, le=1)  # a classifier's crop, as a share of the short side
    crop_mode: Literal["center", "squash"] = "center"  # "squash" first stretches the image to a square
    tile: PositiveInt | None = None  # anything larger is worked through in tiles
    tile_overlap: NonNegativeInt = 0  # a detector's: an object of this size lies whole in some tile
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    mean: tuple[float, ...] = IMAGENET_DEFAULT_MEAN
    std: tuple[PositiveFloat, ...] = IMAGENET_DEFAULT_STD
    black_level: float = 0  # the values of a deep image that become 0 and 1
    white_level: float = 65535
    bands: tuple[int, ...] | None = None  # those of a many-band image that the model sees

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.white_level <= self.black_level:
            raise ValueError("white_level must be above black_level")
        if self.tile and 2 * self.tile_overlap > self.tile:
            raise ValueError("tile_overlap can be at most half of tile")
        if not self.mean or len(self.mean) != len(self.std):
            raise ValueError("mean and std need one number for each channel")
        return self


class Calibration(BaseModel):
    """What training fitted, to turn scores into answers."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    temperature: PositiveFloat = 1  # a classifier's logits are divided by it
    threshold: Share | None = None  # the least score of a reported object
    class_thresholds: list[Share] = []  # the least score of each tag
    classes_overlap: bool = True  # whether one object may be reported under several classes


class Seen(BaseModel):
    """The photos that a model, and each model that it started from, has seen. `data.splits.memory` reads them."""

    model_config = ConfigDict(extra="forbid")

    trained: str = Field(default="", repr=False)  # their identities, in base64
    validation: str = Field(default="", repr=False)
    shipped: list[Literal["head", "patches"]] = []  # the shipped weights that it derives from
    held_out: list[str] = []  # in place of identities: digests of the files that were set aside from all the others

    @field_validator("trained", "validation")
    @classmethod
    def _is_whole(cls, text: str) -> str:
        if len(base64.b64decode(text, validate=True)) % _IDENTITY_BYTES:
            raise ValueError("it is cut short")
        return text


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
    data_flags: dict[str, str] = {}  # the `images`, `labels`, `column` and `group` that training was given
    seen: Seen = Seen()


def pretrained_spec(architecture: str, options: dict[str, Any], num_classes: int = 1000) -> ModelSpec:
    """A classifier with Swin's classes: ImageNet's where their number says so."""
    subset = {1000: "imagenet-1k", 11821: "imagenet-12k", 21841: "imagenet-22k-ms"}.get(num_classes)
    spec = ModelSpec(architecture=architecture, options=options, classes=[str(i) for i in range(num_classes)])
    if architecture in PATCHED:
        spec.seen = Seen(shipped=["patches"])
    if subset is not None:
        info = ImageNetInfo(subset)
        spec.classes = [info.index_to_description(index) for index in range(num_classes)]
        spec.class_ids = list(info.label_names())
    return spec
