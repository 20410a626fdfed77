"""A table's rows as text, from CSV as spreadsheets save it, lists with spaces, JSON lines and workbooks."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from transom.errors import FileError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_LONGEST_CELL = 1 << 30  # the run lengths of one large mask take megabytes
_BOX_KEYS = ("bbox", "bboxes", "boxes", "box")
_CLASS_KEYS = re.compile(r"(categor(y|ies)|labels?|class(es)?)(_?(?P<what>name|id)s?)?|names?")
_OTHER_KEYS = re.compile(r"\w*ids?|areas?|is_?crowd|segmentations?|scores?")
_FILE_AND_CLASS = ("ImageId_ClassId", "Image_Label")  # Kaggle's columns of cells such as `a.jpg_2`

Row = tuple[int, list[str]]  # its line, and its cells


def _cell(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(each, list | dict) for each in value):
        return json.dumps(list(map(str, value)), ensure_ascii=False)
    return "" if value is None else json.dumps(value) if isinstance(value, list | dict) else str(value).strip()


def class_key(keys: Iterable[str]) -> str | None:
    """Of the keys of Hugging Face's `objects`, the one of their classes. Names come before ids."""
    keys = list(keys)
    known = {key: found["what"] for key in keys if (found := _CLASS_KEYS.fullmatch(key.lower()))}
    if known:
        return min(known, key=lambda key: ("name", None, "id").index(known[key]))
    others = [key for key in keys if key not in _BOX_KEYS and not _OTHER_KEYS.fullmatch(key.lower())]
    return others[0] if len(others) == 1 else None


def boxed_objects(objects: Any) -> list[dict[str, Any]] | None:
    """Hugging Face's `objects`, as lists of equal length or as a list of records; `None` for anything else.

    Each has a `bbox`, a `label`, an `area` and `iscrowd`.
    """
    if isinstance(objects, dict) and objects.keys() & _BOX_KEYS:
        columns = {key: values for key, values in objects.items() if isinstance(values, list)}
        objects = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    if not isinstance(objects, list) or not all(isinstance(each, dict) and each.keys() & _BOX_KEYS for each in objects):
        return None
    name = class_key(objects[0]) if objects else None
    return [
        {
            "bbox": next(each[key] for key in _BOX_KEYS if key in each),
            "label": each[name] if name else "object",
            "area": each.get("area"),
            "iscrowd": each.get("iscrowd", each.get("is_crowd")),
        }
        for each in objects
    ]


def _flattened(record: dict[str, Any]) -> list[dict[str, Any]]:
    """A row for each of an image's boxes."""
    objects = boxed_objects(record.get("objects"))
    if objects is None:
        return [record]
    rest = {key: value for key, value in record.items() if key != "objects"}
    rows = objects or [{"bbox": [None] * 4, "label": None, "area": None, "iscrowd": None}]
    return [rest | dict(zip(("box_x", "box_y", "box_w", "box_h"), row.pop("bbox"), strict=True)) | row for row in rows]


def json_rows(file: str, text: str) -> Iterator[Row]:
    keys: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records = _flattened(json.loads(line)) if line.strip() else []
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise FileError(file, f"line {number} is not one JSON object with an image's name and labels") from None
        for record in records:
            is_first = not keys
            keys += [key for key in record if key not in keys]
            if is_first:
                yield 0, keys  # the header, which grows as later records bring new keys
            yield number, [_cell(record.get(key)) for key in keys]


def text_rows(file: str, text: str, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=False)
    joined = False
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                joined = joined or cells[0] in _FILE_AND_CLASS
                if joined:
                    cells[:1] = re.split(r"_(?=ClassId$|Label$)|(?<=\.\w{3})_", cells[0], maxsplit=1)
                yield reader.line_num, cells
    except csv.Error as error:
        raise FileError(file, f"line {reader.line_num}: {error}") from None


def _sheet_cell(value: Any) -> str:
    """A workbook stores every number as a float."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def sheets(file: str) -> dict[str, list[Row]]:
    """The rows of each of a workbook's sheets, by its name."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(file) as book:
            cells = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except (CalamineError, OSError) as error:
        raise FileError(file, f"cannot be read as a workbook ({error}); save it as CSV in UTF-8") from None
    texts = {name: enumerate((list(map(_sheet_cell, row)) for row in rows), 1) for name, rows in cells.items()}
    return {name: [(number, row) for number, row in rows if any(row)] for name, rows in texts.items()}
