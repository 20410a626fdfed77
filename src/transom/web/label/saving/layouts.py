"""How labels lie on disk. Both layouts are other tools' own, and stay readable while an image lacks its label."""

import json
from abc import ABC, abstractmethod
from pathlib import Path

from PIL import Image, ImageColor

from transom.data.dataset import IGNORE, Sample
from transom.data.discover.claims import parsing
from transom.data.labels.masks import read_mask
from transom.data.listing import read_lines
from transom.data.media.images import encoded
from transom.files import read_json
from transom.registry import LabelKind
from transom.tasks.answers.palette import class_colour
from transom.web.label.saving.labels import Box, ImageLabel, Photo

Palette = dict[str, str]  # the classes in order, each with its colour
_UNKNOWN = "#e0e0c0"  # Pascal VOC's void
_LABELME_VERSION = "5.4.0"


class LabelFormat(ABC):
    class_list: str
    images: str  # the folders in each split's
    labels: str
    suffix: str

    @abstractmethod
    def read_classes(self, path: Path) -> Palette: ...

    @abstractmethod
    def encode_classes(self, classes: Palette) -> bytes: ...

    @abstractmethod
    def read(self, path: Path, classes: Palette) -> ImageLabel: ...

    @abstractmethod
    def encode(self, label: ImageLabel, photo: Photo, classes: Palette) -> bytes: ...


class LabelmeFiles(LabelFormat):
    class_list, images, labels, suffix = "labels.txt", "", "", ".json"

    def __init__(self, kind: LabelKind) -> None:
        self.kind = kind

    def read_classes(self, path: Path) -> Palette:
        names = [name for name in read_lines(path) if name != "__ignore__"]
        return {name: class_colour(index) for index, name in enumerate(names)}

    def encode_classes(self, classes: Palette) -> bytes:
        return "".join(f"{name}\n" for name in ["__ignore__", *classes]).encode()

    def read(self, path: Path, classes: Palette) -> ImageLabel:
        document, boxes = read_json(path), []
        with parsing(str(path), "labelme"):
            for shape in document["shapes"]:
                xs, ys = zip(*shape["points"], strict=True)
                crowd = bool((shape.get("flags") or {}).get("iscrowd"))
                boxes.append(Box(name=shape["label"], box=(min(xs), min(ys), max(xs), max(ys)), crowd=crowd))
            return ImageLabel(classes=sorted(name for name, on in document["flags"].items() if on), boxes=boxes)

    def encode(self, label: ImageLabel, photo: Photo, classes: Palette) -> bytes:
        shapes = [
            {"label": each.name, "shape_type": "rectangle", "points": [each.box[:2], each.box[2:]], "group_id": None}
            | {"flags": {"iscrowd": True} if each.crowd else {}}
            for each in label.boxes
        ]
        document = {
            "version": _LABELME_VERSION,
            "flags": dict.fromkeys(label.classes, True),
            "shapes": shapes,
            "imagePath": Path(photo.file).name,
            "imageData": None,
            "imageHeight": photo.shape[0],
            "imageWidth": photo.shape[1],
        }
        return json.dumps(document | ({"multilabel": True} if self.kind == "tags" else {})).encode()


class VocMasks(LabelFormat):
    """Palette PNGs and CVAT's `labelmap.txt`. The colour says the class, so no change of the list can garble a mask."""

    class_list, images, labels, suffix = "labelmap.txt", "JPEGImages", "SegmentationClass", ".png"

    def read_classes(self, path: Path) -> Palette:
        with parsing(str(path), "CVAT"):
            entries = [line.rsplit(":", 3)[:2] for line in read_lines(path) if not line.startswith("#")]
            return {name: "#" + bytes(map(int, colour.split(","))).hex() for name, colour in entries}

    def encode_classes(self, classes: Palette) -> bytes:
        lines = ["{}:{},{},{}::\n".format(name, *ImageColor.getrgb(colour)) for name, colour in classes.items()]
        return "".join(["# label:color_rgb:parts:actions\n", *lines]).encode()

    def read(self, path: Path, classes: Palette) -> ImageLabel:
        return ImageLabel.of_mask(
            read_mask(Sample("", mask=str(path)), colour_codes(classes), colour=True), list(classes)
        )

    def encode(self, label: ImageLabel, photo: Photo, classes: Palette) -> bytes:
        mask = Image.fromarray(label.mask(photo.shape, list(classes)))
        colours = [*classes.values(), *["#000000"] * (IGNORE - len(classes)), _UNKNOWN]
        mask.putpalette(b"".join(bytes.fromhex(colour[1:]) for colour in colours))
        return encoded(mask)


def colour_codes(classes: Palette) -> dict[int, int]:
    """A mask's packed colour -> its class."""
    return {int(colour[1:], 16): index for index, colour in enumerate(classes.values())} | {
        int(_UNKNOWN[1:], 16): IGNORE
    }


def layout_for(kind: LabelKind) -> LabelFormat:
    return VocMasks() if kind == "masks" else LabelmeFiles(kind)
