"""CSV that a spreadsheet opens safely: a user's text never becomes a formula."""

import csv
import io
from collections.abc import Iterable, Mapping
from typing import Any

BYTE_ORDER_MARK = "\ufeff".encode()  # without it, Excel misreads other scripts


def as_text(value: Any) -> Any:
    """Spreadsheets take a leading apostrophe to mean text."""
    is_formula = isinstance(value, str) and (value[:1] in ("\t", "\r") or value.lstrip()[:1] in ("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def csv_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    """Rows of cells, as UTF-8. `None` is an empty cell."""
    csv.writer(text := io.StringIO()).writerows(map(as_text, row) for row in rows)
    return text.getvalue().encode("utf-8", "surrogateescape")


def csv_bytes(rows: Iterable[Mapping[str, Any]]) -> bytes:
    """A whole file, with a column for each key of any row."""
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    return BYTE_ORDER_MARK + csv_lines([columns, *(map(row.get, columns) for row in rows)])
