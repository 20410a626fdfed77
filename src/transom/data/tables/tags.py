"""Whether a table's cells are classes, or each a list of tags."""

import json
import re
from collections import Counter
from collections.abc import Collection


def _listed(cell: str) -> list[str] | None:
    """A list as JSON or Python writes it."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    try:
        return [str(each).strip() for each in json.loads(cell)]
    except (ValueError, RecursionError):
        return [part.strip(" '\"") for part in cell[1:-1].split(",")]


def _parts(cell: str, separator: str) -> list[str]:
    return [part.strip() for part in cell.split(None if separator == " " else separator) if part.strip()]


def _joins_labels(cells: Collection[str], separator: str, expected: bool) -> bool:
    """ "golden retriever" is one label, and "cat dog" is two if "cat" and "dog" are labels too."""
    split = [_parts(cell, separator) for cell in cells]
    joined, alone = [parts for parts in split if len(parts) > 1], {parts[0] for parts in split if len(parts) == 1}
    uses = Counter(part for parts in split for part in set(parts))
    if not joined or separator in ";|":
        return bool(joined) and (expected or max(uses.values()) > 1)
    if all(re.fullmatch(r"\d+", part) for part in uses) or (len(uses) < len(cells) and len(set(map(len, split))) > 1):
        return True
    if expected:
        return separator == "," or any(alone.intersection(parts) for parts in joined) or len(uses) <= len(cells) + 1
    return 2 * sum(alone.issuperset(parts) for parts in joined) >= len(joined)


def tags_of(cells: Collection[str], expected: bool) -> dict[str, list[str]] | None:
    """The tags in each of the distinct `cells`; `None` if each is one label. `expected` lowers the bar."""
    lists = {cell: found for cell in cells if (found := _listed(cell)) is not None}
    if lists and len(lists) == len(cells):
        return {cell: list(filter(None, found)) for cell, found in lists.items()}
    for separator in ";|, ":
        if _joins_labels(cells, separator, expected):
            return {cell: _parts(cell, separator) for cell in cells}
    return None
