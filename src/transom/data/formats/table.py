"""Labels in a table: a class, tags or a box in each row. Kaggle, Roboflow and Hugging Face all write these."""

import re
import shlex
import unicodedata
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from transom.data.dataset import DataSet, Instance, Problem, Sample, same_name
from transom.data.discover.claims import CLASSES, OBJECTS, Claim, alternatives, pattern_of
from transom.data.discover.locate import Locator
from transom.data.discover.names import is_structural, some, split_name
from transom.data.discover.survey import Survey
from transom.data.labels.assemble import Entry, assemble
from transom.data.listing import folder_of, name_of, suffix_of, text_name
from transom.data.tables.box_columns import BoxColumns, check_not_boxes, find_box_columns
from transom.data.tables.table import LABEL_NAMES, Table, find_tables, plain, several_columns
from transom.data.tables.tags import tags_of
from transom.errors import FileError
from transom.registry import LabelKind

_YES, _NO = {"1", "1.0", "true", "yes"}, {"0", "0.0", "-1", "false", "no", ""}
_REWRITTEN = re.compile(r"(\d+)\.0+|nan|null|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_PACKED = re.compile(
    r"encodedpixels|rle|rlemask|maskrle|(prediction|boxes)string|segmentation|polygons?|points|objects"
)


class Columns(NamedTuple):
    labels: tuple[int, ...]  # several are one-hot; with none, every box is an "object"
    boxes: BoxColumns | None
    guessed: bool = False  # nothing but its being alone says that the column is the label


class Row(NamedTuple):
    table: Table
    line: int
    split: str | None
    image: str
    cells: list[str]


def _given_columns(table: Table, given: str) -> tuple[int, ...]:
    names = list(map(plain, table.header))
    wanted = [given] if plain(given) in names else given.split(",")
    if lacking := [name for name in wanted if plain(name) not in names]:
        raise FileError(table.file, f"has no column {lacking[0]!r}; its columns are {some(table.header, 30)}")
    return tuple(table.header.index(name) if name in table.header else names.index(plain(name)) for name in wanted)


def _columns(survey: Survey, table: Table) -> Columns:
    boxes, given = find_box_columns(table), survey.column
    if not boxes and survey.wanted not in CLASSES:
        check_not_boxes(table)
    others = tuple(place for place in table.others if not (boxes and place in boxes.places))
    if given:
        return Columns(tuple(p for p in _given_columns(table, given) if not (boxes and p in boxes.places)), boxes)
    if packed := [name for name in table.header if _PACKED.fullmatch(plain(name))]:
        raise FileError(
            table.file,
            f"its column {packed[0]} packs masks or boxes into text, which transom does not read; "
            "convert them to mask images or COCO JSON. To learn a class from another column, give --column",
        )
    if (known := table.column(*LABEL_NAMES, "classid", "categoryname", "categoryid", "labelid")) is not None:
        return Columns((known,), boxes)
    if len(others) == 1 or (boxes and not others):
        return Columns(others, boxes, guessed=True)
    if not boxes and all(row[place].lower() in _YES | _NO for row in table.first_rows for place in others):
        return Columns(others, None)
    raise several_columns(table.file, [table.header[place] for place in others])


def _rows(survey: Survey, tables: list[Table], problems: list[Problem]) -> Iterator[Row]:
    locator = Locator(survey)
    for table in tables:
        named = survey.split_named(table.file)
        for line, cells in table.rows():
            split = named if table.split is None else split_name(cells[table.split])
            if not cells[table.image]:
                problems.append(Problem(table.file, f"line {line} names no image; not used"))
            elif table.split is not None and not split and any(cells[place] for place in table.others):
                cause = f"line {line}: the split is {cells[table.split]!r}; write train, val or test"
                raise FileError(table.file, cause)
            else:
                image = locator.find(cells[table.image], locator.folders_for(table.file, split), split)
                yield Row(table, line, split, image, cells)


def _name(cell: str) -> str:
    """A spreadsheet or pandas may have written the class 3 as 3.0, and no class as NaN."""
    if found := _REWRITTEN.fullmatch(cell):
        return found[1] or ""
    return unicodedata.normalize("NFC", cell)


def _box_entries(survey: Survey, rows: list[Row], columns: dict[str, Columns]) -> list[Entry]:
    entries: dict[tuple[str | None, str], Entry] = {}
    boxes = []
    for table, line, split, image, cells in rows:
        labels, found, _ = columns[table.file]
        entry = entries.setdefault((split, image), Entry(Sample(image), split, (), []))
        # A row of totals or units names no image, and is reported as that.
        if found and survey.is_file(image) and (box := found.read(table.file, line, cells)):
            if not (name := _name(cells[labels[0]]) if labels else "object"):
                raise FileError(table.file, f"line {line}: the box has an empty class name; fill it in")
            entry.objects.append((name, Instance(-1, box)))  # type: ignore[attr-defined]
            boxes.append(box)
    in_shares = bool(boxes) and all(value <= 1.01 for box in boxes for value in box)
    for entry in entries.values():
        entry.sample.relative = in_shares
    return list(entries.values())


def _one_hot_names(row: Row, places: tuple[int, ...]) -> list[str]:
    if odd := [place for place in places if row.cells[place].lower() not in _YES | _NO]:
        cause = f"line {row.line}: {row.table.header[odd[0]]} is {row.cells[odd[0]]!r}, where the others are 0 or 1"
        raise FileError(row.table.file, f"{cause}; mend it, or give --column with the columns to use")
    return [_name(row.table.header[place]) for place in places if row.cells[place].lower() in _YES]


def _names(survey: Survey, rows: list[Row], columns: dict[str, Columns]) -> tuple[list[list[str]], bool]:
    """Each row's class or tags, and whether they are tags."""
    first = rows[0].table
    if len(columns[first.file].labels) > 1:
        names = [_one_hot_names(row, columns[row.table.file].labels) for row in rows]
        # Where many rows have no 1, that is an answer too.
        many_bare = sum(not each for each in names) > max(1, len(rows) / 20) and survey.wanted != "classes"
        return names, many_bare or any(len(each) > 1 for each in names)
    cells = [_name(row.cells[columns[row.table.file].labels[0]]) for row in rows]
    distinct, header = set(cells) - {""}, first.header[columns[first.file].labels[0]]
    fractions = [cell for cell in distinct if re.fullmatch(r"[-+]?\d*[.,]\d+", cell)]
    if len(fractions) > max(5, len(rows) / 4):
        raise FileError(first.file, f"its column {header} holds measurements, not classes; give --column with another")
    tags = None if survey.wanted == "classes" else tags_of(distinct, survey.wanted == "tags" or plain(header) == "tags")
    if tags is None:
        return [[cell] if cell else [] for cell in cells], False
    return [tags.get(cell, []) for cell in cells], True


def _image_entries(
    survey: Survey, rows: list[Row], columns: dict[str, Columns], problems: list[Problem]
) -> tuple[list[Entry], LabelKind]:
    names, are_tags = _names(survey, rows, columns)
    kind: LabelKind = "tags" if are_tags or survey.wanted == "tags" else "classes"
    entries: dict[tuple[str | None, str], Entry] = {}
    for row, own in zip(rows, names, strict=True):
        if not own and (kind == "classes" or row.split == "test"):
            problems.append(Problem(row.table.file, f"line {row.line} lacks a label; not used"))
        elif (
            entry := entries.setdefault((row.split, row.image), Entry(Sample(row.image), row.split, own))
        ).names is not own:
            if kind == "classes" and same_name(entry.names[0]) != same_name(own[0]):
                cause = f"line {row.line}: {row.cells[row.table.image]} is both {entry.names[0]!r} and {own[0]!r}"
                raise FileError(
                    row.table.file, f"{cause}; keep one label, or give --task tag if images may have several"
                )
            entries[row.split, row.image] = entry._replace(names=[*entry.names, *own])
    return list(entries.values()), kind


def _weigh_against_folders(survey: Survey, table: Table, column: str, entries: list[Entry]) -> list[Entry]:
    """A column that nothing marks as the label may be a credit or a number, beside folders that are the classes."""
    pairs = {
        (text_name(name_of(folder_of(entry.sample.file))), entry.names[0])
        for entry in entries
        if survey.is_file(entry.sample.file)
    }
    folders, labels = {folder for folder, _ in pairs}, {label for _, label in pairs}
    if len(folders) < 2 or any(is_structural(folder) or folder.isdecimal() for folder in folders):
        return entries
    if len(pairs) == len(folders) == len(labels):
        named = {label: folder for folder, label in pairs if label.isdecimal()}
        return [entry._replace(names=[named.get(entry.names[0], entry.names[0])]) for entry in entries]
    flag = pattern_of(survey, {folder_of(entry.sample.file) for entry in entries})
    cause = f"both its column {column} and the folders {some(sorted(folders))} could be the labels"
    raise FileError(table.file, f"{cause}. Give --column {shlex.quote(column)}, or --labels {shlex.quote(flag)}")


def _has_labels_like(table: Table, trained: Table, columns: Columns) -> bool:
    """Kaggle's `test.csv` has the columns of `train.csv`, but for the labels."""
    names = [
        plain(trained.header[place]) for place in (*columns.labels, *(columns.boxes.places if columns.boxes else ()))
    ]
    return all(table.column(name) is not None for name in names) or table.column(*LABEL_NAMES) is not None


def _read(survey: Survey, tables: list[Table], format: str) -> DataSet:
    first, problems = _columns(survey, tables[0]), list[Problem]()
    unread = [
        t for t in tables[1:] if survey.split_named(t.file) == "test" and not _has_labels_like(t, tables[0], first)
    ]
    tables = [table for table in tables if table not in unread]
    columns = {table.file: _columns(survey, table) for table in tables}
    if unlike := [
        file
        for file, each in columns.items()
        if (len(each.labels) > 1, not each.boxes) != (len(first.labels) > 1, not first.boxes)
    ]:
        raise FileError(unlike[0], f"has another kind of label than {tables[0].file}; give --labels with those to use")
    if not (rows := list(_rows(survey, tables, problems))):
        raise FileError(tables[0].file, "has no row that names an image; fill in its columns")
    kind: LabelKind
    if first.boxes and (survey.wanted != "classes" or not first.labels):
        entries, kind = _box_entries(survey, rows, columns), "boxes"
    else:
        entries, kind = _image_entries(survey, rows, columns, problems)
        if first.guessed and kind == "classes":
            entries = _weigh_against_folders(survey, tables[0], tables[0].header[first.labels[0]], entries)
    data = assemble(survey, format, entries, kind)
    data.problems += problems
    data.unread = [table.file for table in unread]
    if tables[0].split is not None:
        data.split_source = f"the column {tables[0].header[tables[0].split]}"
    elif (
        not any(entry.split for entry in entries)
        and len({survey.split_of(entry.sample.file) for entry in entries} - {None}) > 1
    ):
        cause = "names no splits, so those of its images' folders are mixed; add a `split` column to keep them"
        data.problems.append(Problem(tables[0].file, cause))
    return data


def claims(survey: Survey) -> Iterator[Claim]:
    tables = survey.once(find_tables)
    named = [
        file
        for file, table in tables.items()
        if survey.column and table.column(*map(plain, [survey.column, *survey.column.split(",")])) is not None
    ]
    for files in alternatives(survey, named or [file for file, table in tables.items() if not table.is_list]):
        own = sorted((tables[file] for file in files), key=lambda table: survey.split_named(table.file) != "train")
        format = "JSONL" if suffix_of(files[0]) == ".jsonl" else "CSV"
        kinds = OBJECTS + CLASSES[:1] if find_box_columns(own[0]) else CLASSES
        yield Claim(format, kinds, files, partial(_read, survey, own, format))
