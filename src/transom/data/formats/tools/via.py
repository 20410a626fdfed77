"""The VGG Image Annotator's projects and exports, in JSON or CSV: rectangles, polygons, circles and ellipses."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from transom.data.dataset import DataSet, Instance, Problem, Sample
from transom.data.discover.claims import Claim, alternatives, parsing, read_at_once
from transom.data.discover.locate import Locator
from transom.data.discover.names import some
from transom.data.discover.survey import Survey
from transom.data.labels.assemble import Entry, assemble, class_name, unused_shapes
from transom.data.labels.objects import ellipse, outlined_object, rotated
from transom.data.listing import suffix_of
from transom.data.tables.cells import plain
from transom.data.tables.columns import several_columns
from transom.data.tables.table import LABEL_NAMES, Table, find_tables
from transom.errors import FileError
from transom.files import read_json

FORMAT = "VIA"

Json = dict[str, Any]


class _Image(NamedTuple):
    file: str  # of its labels
    name: str
    attributes: Json
    regions: list[tuple[int, Json, Json]]  # each one's line or number, shape and attributes


def _json_images(file: str) -> Iterator[_Image]:
    document = read_json(Path(file))
    records = document if isinstance(document, list) else document.get("_via_img_metadata", document).values()
    for record in records:
        regions = record["regions"].values() if isinstance(record["regions"], dict) else record["regions"]
        shapes = [
            (n, each["shape_attributes"], each.get("region_attributes") or {}) for n, each in enumerate(regions, 1)
        ]
        yield _Image(file, record["filename"], record.get("file_attributes") or {}, shapes)


def _table_images(table: Table) -> Iterable[_Image]:
    images: dict[str, _Image] = {}
    places = [table.column(name) for name in ("fileattributes", "regionshapeattributes", "regionattributes")]
    for line, cells in table.rows():
        whole, shape, own = (json.loads("{}" if place is None else cells[place] or "{}") for place in places)
        image = images.setdefault(cells[table.image], _Image(table.file, cells[table.image], whole, []))
        if shape:
            image.regions.append((line, shape, own))
    return images.values()


def _object(shape: Json) -> Instance | None:
    kind = shape["name"].strip().lower()
    if kind == "rect":
        x, y, width, height = (float(shape[key]) for key in ("x", "y", "width", "height"))
        return Instance(-1, (x, y, x + width, y + height))
    if kind == "polygon":
        return outlined_object(list(zip(shape["all_points_x"], shape["all_points_y"], strict=True)))
    if kind in ("circle", "ellipse"):
        centre, radii = (shape["cx"], shape["cy"]), [shape.get("r") or shape[key] for key in ("rx", "ry")]
        return outlined_object(rotated(ellipse(centre, radii), math.degrees(shape.get("theta", 0)), centre))
    return None


def _values(value: Any, file: str) -> list[str]:
    """Of one attribute: its text, or its checkboxes that are ticked."""
    names = [name for name, ticked in value.items() if ticked] if isinstance(value, dict) else [value]
    return [class_name(name, file) for name in names if name is not None and str(name).strip()]


def _label_attribute(survey: Survey, file: str, attributes: list[Json]) -> str | None:
    """VIA's users name their attributes freely. `None` if none is ever filled in."""
    values: dict[str, set[str]] = {}
    for each in attributes:
        for key, value in each.items():
            if names := _values(value, file):
                values.setdefault(key, set()).update(names)
    by_plain_name = {plain(key): key for key in values}
    if survey.column and plain(survey.column) not in by_plain_name:
        raise FileError(file, f"has no attribute {survey.column!r}; its attributes are {some(values, 30)}")
    for name in [plain(survey.column)] if survey.column else LABEL_NAMES:
        if name in by_plain_name:
            return by_plain_name[name]
    if len(values) > 1:
        raise several_columns(file, list(values), min(values, key=lambda key: (len(values[key]) < 2, len(values[key]))))
    return next(iter(values), None)


def _entry(image: _Image, key: str | None, locator: Locator, unused: Counter[str]) -> Entry:
    split, unit = locator.survey.split_named(image.file), "region" if suffix_of(image.file) == ".json" else "line"
    path = locator.find(image.name, locator.folders_for(image.file, split), split)
    objects = []
    for number, shape, attributes in image.regions:
        names = _values(attributes.get(key), image.file) if key else ["object"]
        if len(names) > 1:
            raise FileError(image.file, f"{unit} {number} of {image.name} is both {names[0]} and {names[1]}; keep one")
        found = _object(shape)
        if found and names:
            objects.append((names[0], found._replace(entry=number)))
        else:
            unused["" if found else shape["name"]] += 1
    sample = Sample(path, label_file=image.file, entry_unit=unit)
    return Entry(sample, split, _values(image.attributes.get(key or ""), image.file), objects)


def _read(survey: Survey, files: list[str]) -> DataSet:
    tables, images = survey.once(find_tables), list[_Image]()
    for file in files:
        with parsing(file, "VIA"):
            images += _table_images(tables[file]) if file in tables else _json_images(file)
    locator, unused, entries = Locator(survey), Counter[str](), []
    regions = [attributes for image in images for _, _, attributes in image.regions]
    of_regions = bool(regions) and survey.wanted != "classes"
    with parsing(files[0], "VIA"):
        key = _label_attribute(survey, files[0], regions if of_regions else [image.attributes for image in images])
    for image in images:
        with parsing(image.file, "VIA"):
            entries.append(_entry(image if of_regions else image._replace(regions=[]), key, locator, unused))
    # VIA lists every image of a project, and does not say which ones a person has looked at.
    labelled = [entry for entry in entries if (entry.objects if of_regions else entry.names)]
    data = assemble(survey, FORMAT, labelled or entries, "boxes" if of_regions else None)
    data.problems += unused_shapes(files[0], unused)
    if undone := len(entries) - len(labelled):
        data.problems.append(Problem(files[0], f"{undone} of its images have no label; not used"))
    return data


def claims(survey: Survey) -> Iterator[Claim]:
    exports = survey.sniff(
        ".json", r'"_via_img_metadata"|\A(?=[\s\S]*?"filename"\s*:)[\s\S]*?"(shape|file)_attributes"'
    )
    tables = [file for file, table in survey.once(find_tables).items() if table.column("regionshapeattributes")]
    for files in (*alternatives(survey, exports), *alternatives(survey, tables)):
        yield read_at_once(FORMAT, survey, files, _read, has_columns=True)
