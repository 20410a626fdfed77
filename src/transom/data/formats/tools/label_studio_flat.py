"""Label Studio's CSV and JSON-MIN exports, which have a flat record for each annotation, as its full export's tasks."""

import json
from collections.abc import Iterator
from typing import Any

from transom.data.discover.names import some
from transom.data.discover.survey import is_image
from transom.data.tables.cells import plain
from transom.data.tables.columns import several_columns
from transom.data.tables.table import Table
from transom.errors import FileError

Json = dict[str, Any]

_MARKS = ("annotator", "annotation_id", "lead_time")  # no other table has these columns
_BOOKKEEPING = {*_MARKS, "id", "created_at", "updated_at", "agreement", "state"}
_CLASS_KEYS = ("choice", "choices", "label", "class", "category")


def is_export(table: Table) -> bool:
    return len({*map(plain, table.header)} & {*map(plain, _MARKS)}) > 1


def table_records(table: Table) -> Iterator[Json]:
    """With the keys as Label Studio spells them, whatever a spreadsheet's user has made of the header."""
    usual = {plain(key): key for key in (*_BOOKKEEPING, *_CLASS_KEYS, "image")}
    keys = [usual.get(plain(name), name) for name in table.header]
    of_shapes = [place for place in range(len(keys)) if any("original_width" in cell for cell in table.cells(place))]
    for line, cells in table.rows():
        if not is_image(cells[table.image].partition("?X-")[0]) and not cells[table.image].startswith(("/", "http")):
            continue  # a row of totals or notes
        if odd := [keys[place] for place in of_shapes if cells[place][:1] not in ("", "[", "{")]:
            raise FileError(table.file, f"{table.unit} {line}: its {odd[0]} is not a list of shapes; export it again")
        values = (json.loads(cell) if cell[:2] in ("[{", '{"', '["', "[]") else cell for cell in cells)
        yield dict(zip(keys, values, strict=False))


def _shape_kind(value: Json) -> str:
    if named := next((key for key in value if key.endswith("labels") and key != "labels"), None):
        return named
    marks = {"rle": "brush", "points": "polygon", "radiusX": "ellipse", "height": "rectangle"}
    return next((kind for key, kind in marks.items() if key in value), "keypoint")


def _shapes(value: Any) -> list[Json]:
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, dict) and "original_width" in each]


def _choices(value: Any) -> list[str]:
    """One choice is plain text, and several are a list or an object."""
    if isinstance(value, dict):
        return value.get("choices", [])
    if isinstance(value, list):
        return [name for each in value for name in _choices(each)]
    return [value] if isinstance(value, str) and value else []


def _choice_key(file: str, records: list[Json], given: str | None) -> str | None:
    """The task's own data, such as a caption, lies among the answers, and looks like them."""
    filled = dict.fromkeys(key for record in records for key, value in record.items() if _choices(value))
    images = {key for record in records for key, value in record.items() if is_image(str(value).partition("?X-")[0])}
    keys = [key for key in filled if key not in _BOOKKEEPING and key not in images and key != "image"]
    if given and given not in {key for record in records for key in record}:
        raise FileError(file, f"has no column {given!r}; those that could be the label are {some(keys, 30)}")
    known = [key for key in ([given] if given else _CLASS_KEYS) if key in keys]
    if given or known or len(keys) < 2:
        return next(iter(known if given else known or keys), None)
    if any(_shapes(value) for record in records for value in record.values()):
        return None
    raise several_columns(file, keys)


def as_tasks(file: str, records: list[Json], column: str | None) -> list[Json]:
    choice, tasks = _choice_key(file, records, column), dict[object, Json]()
    for number, record in enumerate(records):
        data = {key: value for key, value in record.items() if key not in _BOOKKEEPING}
        task = tasks.setdefault(
            record.get("id") or (number,), {"id": record.get("id"), "data": data, "annotations": []}
        )
        shapes = [shape for value in data.values() for shape in _shapes(value)]
        results = [shape | {"type": _shape_kind(shape), "value": shape} for shape in shapes]
        if names := _choices(record.get(choice or "")):
            results.append({"type": "choices", "value": {"choices": names}})
        if results or record.get("annotation_id") or record.get("annotator"):
            task["annotations"].append({"result": results})
    return list(tasks.values())
