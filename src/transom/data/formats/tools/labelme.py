"""labelme JSON: one file for each image, with shapes, or with flags for the whole image."""

import base64
import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from transom.data.dataset import DataSet, Instance, Sample
from transom.data.discover.claims import CLASSES, OBJECTS, Claim, parsing
from transom.data.discover.locate import Locator
from transom.data.discover.survey import Survey, head
from transom.data.labels.assemble import Entry, NamedObject, assemble, class_name, unused_shapes
from transom.data.labels.class_lists import read_names
from transom.data.labels.objects import Shape, ellipse, joined_object, outlined_object, pasted_object
from transom.data.labels.seals import SEAL
from transom.data.listing import folder_of
from transom.data.media.images import decode
from transom.files import read_json

_NOT_CLASSES = ("__ignore__", "_background_")


def _object(file: str, shape: dict[str, Any], size: Shape) -> Instance | None:
    kind, points = (shape.get("shape_type") or "polygon").strip().lower(), shape["points"]
    if kind == "rectangle":
        return outlined_object(points)._replace(outline=None)
    if kind == "circle":
        return outlined_object(ellipse(points[0], [math.dist(*points)] * 2))
    if kind == "mask":
        left, top = np.min(points, 0).astype(int).tolist()
        return pasted_object(decode(base64.b64decode(shape["mask"]), file)[..., 0], left, top, size)
    return outlined_object(points) if kind in ("polygon", "oriented_rectangle", "rotation") else None


def _objects(file: str, shapes: list[dict[str, Any]], size: Shape, unused: Counter[str]) -> list[NamedObject]:
    """Shapes with one label and one group are parts of one object."""
    parts: dict[tuple[str, object], list[Instance]] = {}
    for number, shape in enumerate(shapes):
        if found := _object(file, shape, size):
            group = (number,) if shape.get("group_id") is None else shape["group_id"]
            parts.setdefault((class_name(shape["label"], file), group), []).append(found)
        else:
            unused[shape["shape_type"]] += 1
    return [(name, joined_object(found, size)) for (name, _), found in parts.items() if name not in _NOT_CLASSES]


def _read(survey: Survey, files: list[str]) -> DataSet:
    locator, entries, unused = Locator(survey), {}, Counter[str]()
    for file in files:
        document = read_json(Path(file))
        with parsing(file, "labelme"):
            size = int(document.get("imageHeight") or 0), int(document.get("imageWidth") or 0)
            sample = Sample(locator.partner(file, document.get("imagePath")), stated=size if all(size) else None)
            sample.label_file, sample.entry_unit, sample.seal = file, "shape", document.get(SEAL)
            flags = [class_name(name, file) for name, on in (document.get("flags") or {}).items() if on]
            split = survey.split_of(file) or survey.split_of(sample.file)
            entries[file] = Entry(sample, split, flags, _objects(file, document["shapes"], size, unused))
    locator.check_one_each({file: entry.sample.file for file, entry in entries.items()})
    listed = survey.nearest(folder_of(files[0]), "labels.txt")
    names = [name for name in read_names(listed) if name not in _NOT_CLASSES] if listed else []
    data = assemble(survey, "labelme", list(entries.values()), listed=names, lists=True)
    data.problems += unused_shapes(survey.root, unused)
    return data


def claims(survey: Survey) -> Iterator[Claim]:
    if files := survey.sniff(".json", r'"shapes"\s*:\s*\[|"imagePath"\s*:|"imageData"\s*:'):
        has_shapes = any('"points"' in head(file) for file in files)
        yield Claim("labelme", OBJECTS if has_shapes else CLASSES, files, partial(_read, survey, files))
