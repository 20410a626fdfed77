"""What a column's cells hold. Only words and class numbers are classes."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from statistics import median

import numpy as np

_REWRITTEN = re.compile(r"(-?\d+)\.0+|nan|null|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?", re.IGNORECASE)
_NUMBERS = re.compile(r"""[\[(]?['"]?\d[\d\s,'"]*[\])]?""")
_NESTED = re.compile(r"\s*(\[\s*[\[{(]|\{.*[:=])", re.DOTALL)
_RUN_HEADERS = re.compile(r"encodedpixels|rle|encoding|annotation|segmentation|mask")
_PACKED_HEADERS = re.compile(r"encodedpixels|rle|rlemask|maskrle|(prediction|boxes)string|polygons?|points")
_CLASS_HEADERS = re.compile("label|class|categor|id$")
_LOOKED_AT = 50


def plain(name: str) -> str:
    """A column's name, whatever its case and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def whole_number(cell: str) -> str:
    """pandas may have written 3 as 3.0, NumPy as 3.00e+00, and either an empty cell as NaN."""
    if _SCIENTIFIC.fullmatch(cell) and float(cell).is_integer():
        return str(int(float(cell)))
    found = _REWRITTEN.fullmatch(cell)
    return (found[1] or "") if found else cell


def without_apostrophe(cell: str) -> str:
    """One keeps a spreadsheet from taking a name for a formula."""
    return re.sub(r"^'(?=[\t\r]|\s*[-=+@])", "", cell)


def label_in(cell: str) -> str:
    return unicodedata.normalize("NFC", whole_number(without_apostrophe(cell)))


def is_fraction(cell: str) -> bool:
    return bool(_FRACTION.fullmatch(cell))


def has_no_runs(cell: str) -> bool:
    return whole_number(cell) in ("", "-1", "[]")


def runs_in(cell: str) -> np.ndarray | None:
    """(N, 2) starts and lengths, if the cell holds such pairs in rising order."""
    numbers = re.findall(r"\d{1,15}", cell) if _NUMBERS.fullmatch(cell) else []
    if not numbers or len(numbers) % 2:
        return None
    runs = np.array(numbers, np.int64).reshape(-1, 2)
    return runs if (runs[1:, 0] >= runs[:-1].sum(1)).all() else None


def are_run_lengths(header: str, cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if not has_no_runs(cell)][:_LOOKED_AT]
    counts = [len(runs) for runs in map(runs_in, filled) if runs is not None]
    if not counts:
        return not filled and plain(header) == "encodedpixels"
    return len(counts) >= 0.8 * len(filled) and (median(counts) >= 5 or bool(_RUN_HEADERS.search(plain(header))))


def are_packed(header: str, cells: Sequence[str]) -> bool:
    """Whether the cells hold JSON, or strings of coordinates. A short list of class numbers is tags."""
    filled = [cell for cell in cells if not has_no_runs(cell)][:_LOOKED_AT]

    def is_packed(cell: str) -> bool:
        parts = re.split(r"[\s,;]+", cell.strip("[]()").replace('"', ""))
        fractions = sum(map(is_fraction, parts))
        return bool(_NESTED.match(cell)) or fractions >= 3 or sum(map(str.isdecimal, parts)) + fractions >= 24

    named_so = _PACKED_HEADERS.fullmatch(plain(header)) or plain(header) == "segmentation"
    return bool(named_so) or 2 * sum(map(is_packed, filled)) > len(filled) or are_run_lengths(header, cells)


def are_measurements(header: str, cells: Collection[str]) -> bool:
    """Whether the cells are numbers that take too many values, or too scattered ones, to be classes."""
    distinct = set(cells) - {""}
    if sum(map(is_fraction, distinct)) > min(12, max(5, len(cells) / 4)):
        return True
    if len(distinct) <= 10 or not all(re.fullmatch(r"-?\d{1,18}", cell) for cell in distinct):
        return False
    span = max(map(int, distinct)) - min(map(int, distinct)) + 1
    if _CLASS_HEADERS.search(plain(header)):
        return len(distinct) > len(cells) / 2 and len(distinct) < span / 3
    return len(distinct) > len(cells) / 2 or (len(distinct) > 20 and len(distinct) < span / 4)
