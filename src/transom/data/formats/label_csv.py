"""A CSV of file and label, as a spreadsheet saves it: one with an optional split column, or one a split."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from transom.data.dataset import DataSet, Problem, Sample, from_labels
from transom.data.listing import child, read_text, split_folders, split_name, subfolders, walk
from transom.data.locate import Locator
from transom.errors import FileError

_SUFFIXES = (".csv", ".tsv")
_COLUMNS = {
    "file": ("file", "filename", "filepath", "path", "image", "imagepath", "imagename", "imagefile", "img", "imageid"),
    "label": ("label", "class", "classname", "labelname", "category", "labels", "target"),
    "split": ("split", "set", "subset"),
}
_HEADER_WITHIN = 20  # rows; titles may stand above it


def _columns(row: list[str]) -> dict[str, int]:
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
    found = {key: [names.index(name) for name in known if name in names] for key, known in _COLUMNS.items()}
    return {key: places[0] for key, places in found.items() if places}


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The line and cells of each row under the header. The delimiter is the one that makes a header."""
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=False)
        try:
            top = (_columns(row) for _, row in zip(range(_HEADER_WITHIN), reader, strict=False))
            if columns := next((found for found in top if {"file", "label"} <= found.keys()), None):
                for row in reader:
                    cells = {key: row[place].strip() if place < len(row) else "" for key, place in columns.items()}
                    if any(cells.values()) and _columns(row) != columns:
                        yield reader.line_num, cells
                return
        except csv.Error as error:
            raise FileError(path, f"line {reader.line_num}: {error}") from None


def _has_class_folders(root: Path) -> bool:
    return len(subfolders(split_folders(root).get("train", root))) > 1


def read(given: Path) -> DataSet | None:
    if given.is_file() and given.suffix.lower() not in _SUFFIXES:
        return None
    root = given.parent if given.is_file() else given
    files = [given] if given.is_file() else [Path(file) for file in walk(root, _SUFFIXES, depth=1)]
    files = [file for file in files if "submission" not in file.stem.lower()]  # Kaggle's example answers
    tables = {file: found for file in files if (found := list(_rows(file)))}
    if not tables:
        if files and (given.is_file() or not _has_class_folders(root)):
            raise FileError(files[0], "has no rows under a header with the columns `file` and `label`; add that header")
        return None
    rows: dict[str | None, list[tuple[Sample, str]]] = defaultdict(list)
    seen: dict[tuple[str | None, str], str] = {}
    locator, problems = Locator(root), []
    for path, table in tables.items():
        words = [*re.split(r"[\W_]+", path.stem), path.parent.name if path.parent != root else ""]
        named = next(filter(None, map(split_name, words)), None)
        if len(tables) > 1 and not named:
            raise FileError(root, f"holds several label files; give the one to use, such as {path}")
        own = split_folders(root).get(named or "")
        folders = [folder for folder in (own, path.parent, child(root, "images"), root) if folder]
        for line, cells in table:
            split = split_name(cells["split"]) if "split" in cells else named
            if not (cells["file"] and cells["label"]):
                problems.append(Problem(str(path), f"line {line} lacks a file or a label; not used"))
                continue
            if "split" in cells and not split:
                raise FileError(path, f"line {line}: the split is {cells['split']!r}; write train, val or test")
            file, label = locator.find(cells["file"], folders), unicodedata.normalize("NFC", cells["label"])
            if (split, file) not in seen:
                rows[split].append((Sample(file), label))
            if (first := seen.setdefault((split, file), label)) != label:
                raise FileError(path, f"line {line}: {cells['file']} is both {first!r} and {label!r}; keep one label")
    if not rows:
        raise FileError(problems[0].file, "no row has both a file and a label; fill in both columns")
    data = from_labels(root, "CSV", rows)
    data.problems += problems
    return data
