"""labelme JSON: one file for each image, with shapes, or with flags for the whole image."""

import base64
import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from transom.data.dataset import DataSet, Instance, Problem, Sample
from transom.data.discover.claims import CLASSES, OBJECTS, Claim, parsing
from transom.data.discover.locate import Locator
from transom.data.discover.survey import Survey, head
from transom.data.labels.assemble import Entry, NamedObject, assemble, class_name, unused_shapes
from transom.data.labels.escapes import unescaped
from transom.data.labels.objects import (
    Shape,
    decode_mask,
    ellipse,
    joined_object,
    masked_object,
    outline_of,
    outlined_object,
    pasted_object,
)
from transom.data.labels.seals import SEAL
from transom.data.listing import folder_of, read_lines
from transom.data.media.images import MAX_PIXELS, decode, image_shape
from transom.files import read_json

_NOT_CLASSES = _IGNORE, _BACKGROUND = "__ignore__", "_background_"


def _name(label: object, file: str) -> str:
    return unescaped(class_name(label, file))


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


def _cut(each: Instance, hole: np.ndarray) -> Instance | None:
    """What is left of an outlined object outside a (H, W) `hole`."""
    if each.outline is None or not ((mask := decode_mask(each.outline, hole.shape)) & hole).any():
        return each
    rest = mask > hole
    return masked_object(-1, rest)._replace(crowd=each.crowd, entry=each.entry) if rest.any() else None


def _objects(file: str, shapes: list[dict[str, Any]], sample: Sample, unused: Counter[str]) -> list[NamedObject]:
    """Shapes with one label and group are one object. As in labelme, each shape is painted over those before it."""
    size = (int(sample.stated[0]), int(sample.stated[1])) if sample.stated else (0, 0)
    parts: dict[tuple[str, object], list[Instance]] = {}
    for number, shape in enumerate(shapes, 1):
        if not (found := _object(file, shape, size)):
            unused[shape["shape_type"]] += 1
            continue
        name, flags = _name(shape["label"], file), shape.get("flags") or {}
        covered = list(parts) if name == _BACKGROUND else [key for key in parts if key[0] == _IGNORE != name]
        if covered or name == _IGNORE:
            size = size if all(size) else image_shape(sample.file)
            if size[0] * size[1] > MAX_PIXELS:
                raise ValueError(f"its image is said to be {size[1]}x{size[0]}")
            found = found._replace(outline=outline_of(found)) if name in _NOT_CLASSES else found
            hole = decode_mask(outline_of(found), size)
            parts |= {key: [rest for each in parts[key] if (rest := _cut(each, hole))] for key in covered}
        if name != _BACKGROUND:
            group = None if name == _IGNORE else (number,) if shape.get("group_id") is None else shape["group_id"]
            crowd = bool(flags.get("iscrowd") or flags.get("difficult"))
            parts.setdefault((name, group), []).append(found._replace(crowd=crowd, entry=number))
    objects = [(name, joined_object(found, size)) for (name, _), found in parts.items() if found]
    sample.ignored = next((each for name, each in objects if name == _IGNORE), None)
    return [(name, each) for name, each in objects if name != _IGNORE]


def _read(survey: Survey, files: list[str]) -> DataSet:
    locator, entries, unused, multilabel = Locator(survey), {}, Counter[str](), False
    for file in files:
        document = read_json(Path(file))
        with parsing(file, "labelme"):
            size = int(document.get("imageHeight") or 0), int(document.get("imageWidth") or 0)
            sample = Sample(locator.partner(file, document.get("imagePath")), stated=size if all(size) else None)
            sample.label_file, sample.entry_unit, sample.seal = file, "shape", document.get(SEAL)
            flags = [_name(name, file) for name, on in (document.get("flags") or {}).items() if on]
            split = survey.split_of(file) or survey.split_of(sample.file)
            names = [name for name in flags if name not in _NOT_CLASSES]
            entry = Entry(sample, split, names, _objects(file, document["shapes"], sample, unused))
            multilabel = multilabel or document.get("multilabel") is True
        if _IGNORE not in flags:
            entries[file] = entry
    locator.check_one_each({file: entry.sample.file for file, entry in entries.items()})
    listed = survey.tree.nearest(folder_of(files[0]), "labels.txt")
    names = [name for line in read_lines(listed) if (name := unescaped(line)) not in _NOT_CLASSES] if listed else []
    data = assemble(survey, "labelme", list(entries.values()), "tags" if multilabel else None, names, lists=True)
    data.problems += unused_shapes(survey.root, unused)
    if ignored := [file for file in files if file not in entries]:
        data.problems.append(Problem(ignored[0], f"has the flag {_IGNORE}, as {len(ignored)} files do; not used"))
    return data


def claims(survey: Survey) -> Iterator[Claim]:
    if files := survey.sniff(".json", r'"shapes"\s*:\s*\[|"imagePath"\s*:|"imageData"\s*:'):
        has_shapes = any('"points"' in head(file) for file in files)
        yield Claim("labelme", OBJECTS if has_shapes else CLASSES, files, partial(_read, survey, files))
