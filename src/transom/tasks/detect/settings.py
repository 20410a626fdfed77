"""The detectors' recipe keys, and the keys of their stored heads."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from transom.models.spec import Scale, Share, Side
from transom.tasks.parts import Settings

MOST_DETECTIONS = 5000
HeadKind = Literal["anchor_free", "anchors"]  # the latter is RetinaNet, or with masks Mask R-CNN
Width = Annotated[int, Field(ge=8, le=1024, multiple_of=8)]
Convs = Annotated[int, Field(ge=1, le=4)]
AnchorSize = Annotated[int, Field(ge=4, le=256)]  # the side of the smallest anchors, in pixels
Detections = Annotated[int, Field(ge=1, le=MOST_DETECTIONS)]  # in an image or a tile
Proposals = Annotated[int, Field(ge=1, le=3 * MOST_DETECTIONS)]
Regions = Annotated[int, Field(ge=4, le=4096)]  # sampled from each training image


class DetectSettings(Settings):
    """What is none follows from the data."""

    image_size: Side | None = Field(ge=32)  # the short side; with `scale`, the side of a training crop
    long_side: PositiveInt | None  # none is 5/3 of the short side
    scale: Scale | None = None  # train on crops and predict in tiles, at this multiple of the images' own size
    scale_range: tuple[Scale, Scale]  # of the size, in training
    flip: Share
    photometric: NonNegativeFloat
    head_kind: HeadKind
    head_weights: str | None  # that an anchor-free head starts from: "coco", or a file
    head_width: Width
    head_convs: Convs
    group_norm: bool
    anchor_size: AnchorSize | None = None
    detections: Detections | None = None
    box_loss: Literal["l1", "giou"]
    box_voting: bool  # average each detection with the boxes that it suppressed
    refine_sides: bool  # an anchor-free head takes a second, closer look at each box's sides
    name_boxes: bool  # it finds objects of any class, and then names each from the backbone's maps


class InstancesSettings(DetectSettings):
    proposals: Proposals  # raised to three for each detection, where their number follows from the data
    regions: Regions


class BoxHead(Settings):
    head_kind: HeadKind = "anchors"
    head_width: Width = 256
    head_convs: Convs = 4
    group_norm: bool = False
    anchor_size: AnchorSize = 32
    detections: Detections = 100
    box_voting: bool = False
    refine_sides: bool = False
    name_boxes: bool = False


class MaskHead(BoxHead):
    proposals: Proposals = 1000
    regions: Regions = 512
