"""Label Studio's exports: rectangles, polygons, ellipses, brush masks and choices."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from transom.data.dataset import DataSet, Instance, Problem, Sample
from transom.data.discover.claims import Claim, alternatives, parsing, read_at_once
from transom.data.discover.foreign import STUDIO_BRUSH
from transom.data.discover.locate import Locator
from transom.data.discover.survey import Survey, is_image
from transom.data.formats.tools.label_studio_flat import as_tasks, is_export, table_records
from transom.data.labels.assemble import Entry, assemble, class_name, unused_shapes
from transom.data.labels.escapes import unescaped
from transom.data.labels.objects import Shape, ellipse, masked_object, outlined_object, rotated
from transom.data.listing import name_of
from transom.data.tables.table import find_tables
from transom.files import read_json

FORMAT, _CSV = "Label Studio JSON", "Label Studio CSV"

Json = dict[str, Any]


def _brush_mask(packed: list[int], size: Shape) -> np.ndarray:
    """A stream of bits: the count of values, their width, four widths of run lengths, then runs of RGBA values."""
    bits, at = "".join(f"{byte:08b}" for byte in packed), 0

    def take(width: int) -> int:
        nonlocal at
        at += width
        return int(bits[at - width : at], 2)

    count, width, run_widths = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if count != 4 * size[0] * size[1]:
        raise ValueError("a brush mask is not the size of its image")
    values, lengths, filled = [], [], 0
    while filled < count:
        repeated, length = take(1), take(run_widths[take(2)]) + 1
        values += [take(width) for _ in range(1 if repeated else length)]
        lengths += [length] if repeated else [1] * length
        filled += length
    return np.repeat(np.array(values) >= 128, lengths)[3:count:4].reshape(size)


def _object(kind: str, value: Json, size: Shape) -> Instance | None:
    """Label Studio's coordinates are percentages of the image's size."""
    if kind == "brush":
        return masked_object(-1, _brush_mask(value["rle"], size))

    def pixels(*points: Any) -> np.ndarray:
        return np.round(np.array(points, np.float64) * size[::-1] / 100, 6)

    if kind == "polygon":
        return outlined_object(pixels(*value["points"]))
    if kind == "ellipse":
        centre, radii = pixels((value["x"], value["y"]), (value["radiusX"], value["radiusY"]))
        return outlined_object(rotated(ellipse(centre, radii), value.get("rotation") or 0, centre))
    if kind == "rectangle":  # it turns about its top left corner
        corner, sides = pixels((value["x"], value["y"]), (value["width"], value["height"]))
        corners = corner + sides * [[0, 0], [1, 0], [1, 1], [0, 1]]
        return outlined_object(rotated(corners, value.get("rotation") or 0, corner))._replace(outline=None)
    return None


def _image(task: Json, file: str, split: str | None, locator: Locator) -> str:
    """An upload gets a prefix, and a local or stored file is a URL."""
    urls = [unquote(value) for value in task["data"].values() if isinstance(value, str)]
    paths = [re.sub(r"^.*[?&]d=|^\w+://", "", url).partition("?")[0].lstrip("/") for url in urls]
    written = next(filter(is_image, paths), None) or task["data"]["image"]
    return locator.find(written, locator.folders_for(file, split), split)


def _entry(file: str, task: Json, results: list[Json], locator: Locator, unused: Counter[str]) -> Entry:
    split = locator.survey.split_named(file)
    sample, names, objects = Sample(_image(task, file, split, locator), label_file=file, entry_unit="task"), [], []
    sample.entry = task.get("id")
    # A plain `rectangle` has its label in a second result with the same id.
    labels = {each.get("id"): each["value"]["labels"] for each in results if each.get("type") == "labels"}
    regions = {each.get("id") for each in results if each.get("type") != "choices"} - {None}
    for each in results:
        kind, value = each["type"].strip().lower(), each.get("value", {})
        if kind == "choices" and each.get("id") not in regions:
            names += [unescaped(class_name(name, file)) for name in value["choices"]]
        elif kind not in ("labels", "choices"):
            size = int(each.get("original_height", 0)), int(each.get("original_width", 0))
            found = _object(kind.removesuffix("labels"), value, size) if all(size) else None
            own = value.get(kind) or value.get("labels") or labels.get(each.get("id"))
            if found and own:
                sample.stated = size
                objects.append((unescaped(class_name(own[0], file)), found._replace(entry=sample.entry)))
            else:
                unused["" if found else kind] += 1
    return Entry(sample, split, names, objects)


def _tasks(survey: Survey, file: str) -> list[Json]:
    table = survey.once(find_tables).get(file)
    records = list(table_records(table)) if table else read_json(Path(file))
    is_full = not table and all(isinstance(record.get("data"), dict) for record in records)
    return records if is_full else as_tasks(file, records, survey.column)


def _read(survey: Survey, files: list[str]) -> DataSet:
    locator, entries, unused, undone = Locator(survey), [], Counter[str](), 0
    for file in files:
        with parsing(file, "Label Studio"):
            for task in _tasks(survey, file):
                done = [each for each in task.get("annotations") or () if not each.get("was_cancelled")]
                if not done:
                    undone += 1
                    continue
                chosen = next((each for each in done if each.get("ground_truth")), done[-1])
                entries.append(_entry(file, task, chosen["result"], locator, unused))
    data = assemble(survey, _CSV if files[0] in survey.once(find_tables) else FORMAT, entries)
    data.problems += unused_shapes(files[0], unused)
    if undone:
        data.problems.append(Problem(files[0], f"{undone} tasks have no annotation; not used"))
    return data


def claims(survey: Survey) -> Iterator[Claim]:
    exports = survey.sniff(".json", r'\A\s*\[(?=[\s\S]*?"annotations"\s*:\s*\[)[\s\S]*?"result"\s*:')
    short = survey.sniff(".json", r'\A\s*\[(?=[\s\S]*?"annotator"\s*:)[\s\S]*?"(annotation_id|lead_time)"\s*:')
    tables = [file for file, table in survey.once(find_tables).items() if is_export(table)]
    brushes = [file for file in survey.with_suffix(".png", ".npy") if exports and STUDIO_BRUSH.fullmatch(name_of(file))]
    for files in alternatives(survey, exports):
        yield replace(read_at_once(FORMAT, survey, files, _read), explains=[*files, *brushes])
    for format, flat in ((FORMAT, [file for file in short if file not in exports]), (_CSV, tables)):
        for files in alternatives(survey, flat):
            yield read_at_once(format, survey, files, _read, has_columns=True)
