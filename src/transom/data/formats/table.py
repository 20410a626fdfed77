"""Labels in a table: a class, tags or a box in each row. Kaggle, Roboflow and Hugging Face all write these."""

import re
from collections.abc import Iterator
from functools import partial

from transom.data.dataset import DataSet, Instance, Problem, same_name
from transom.data.discover.claims import CLASSES, OBJECTS, Claim, alternatives, pattern_of
from transom.data.discover.names import is_structural, some
from transom.data.discover.survey import Survey
from transom.data.labels.assemble import Entry, NamedObject, assemble
from transom.data.labels.box_forms import check_box_form
from transom.data.labels.seals import SEAL
from transom.data.listing import folder_of, name_of, read_text, suffix_of, text_name
from transom.data.tables.box_columns import find_box_columns
from transom.data.tables.cells import are_measurements, is_fraction, label_in, plain, without_apostrophe
from transom.data.tables.columns import CROWD_NAMES, NO, YES, Columns, answer_in, label_columns
from transom.data.tables.located import LocatedRow, located_rows, note_splits
from transom.data.tables.rows import WORKBOOKS, text_rows
from transom.data.tables.table import LABEL_NAMES, Table, find_tables
from transom.data.tables.tags import tags_of
from transom.errors import FileError, quoted
from transom.registry import LabelKind, task_for

_FORMATS = {".jsonl": "JSONL", **dict.fromkeys(WORKBOOKS, "workbook")}

ColumnsOf = dict[str, Columns]  # by the table's file


def _cells_of(rows: list[LocatedRow], *names: str) -> list[str]:
    """Each row's cell in the column of one of these `names`; empty where its table has none."""
    places = {file: table.column(*names) for file, table in {row.table.file: row.table for row in rows}.items()}
    return ["" if (place := places[row.table.file]) is None else row.cells[place] for row in rows]


def _absences(rows: list[LocatedRow]) -> list[bool]:
    """Open Images lists the classes that a person looked for in vain, with a confidence of 0."""
    return [answer_in(cell) == "0" for cell in _cells_of(rows, "confidence")]


def _box_entries(survey: Survey, rows: list[LocatedRow], columns: ColumnsOf) -> list[Entry]:
    objects: dict[tuple[str | None, str], tuple[LocatedRow, list[NamedObject]]] = {}
    for row, absent, crowd, area in zip(
        rows, _absences(rows), _cells_of(rows, *CROWD_NAMES), _cells_of(rows, "area"), strict=True
    ):
        labels, boxes, _ = columns[row.table.file]
        _, found = objects.setdefault((row.split, row.image), (row, []))
        # A row of totals or units names no image, and is reported as that.
        if (
            boxes
            and not absent
            and survey.tree.is_file(row.image)
            and (box := boxes.read(row.table.file, row.line, row.cells))
        ):
            read_name = without_apostrophe if _is_ours(row.table) else label_in
            if not (name := read_name(row.cells[labels[0]]) if labels else "object"):
                raise FileError(row.table.file, f"{row.place}: the box has an empty class name; fill it in")
            stated = float(area) if re.fullmatch(r"\d+\.?\d*", area) else None
            found.append((name, Instance(-1, box, None, answer_in(crowd) in YES, stated, entry=row.line)))
    entries = [Entry(row.sample(), row.split, (), found) for row, found in objects.values()]
    corners = [max(each.box) for entry in entries for _, each in entry.objects]
    for entry in entries:
        entry.sample.relative = bool(corners) and max(corners) < 2
    return entries


def _one_hot_names(survey: Survey, rows: list[LocatedRow], columns: ColumnsOf) -> list[list[str]]:
    names, firsts = [], dict[str, tuple[LocatedRow, int]]()
    for row in rows:
        answers = {place: answer_in(row.cells[place]) for place in columns[row.table.file].labels}
        for place, answer in answers.items() if survey.tree.is_file(row.image) else ():  # not a row of totals
            firsts.setdefault(answer, (row, place))
            if answer not in YES | NO:
                cause = f"{row.place}: {row.table.header[place]} is {row.cells[place]!r}, where the others are 0 or 1"
                raise FileError(row.table.file, f"{cause}; write 0 or 1 there, or delete that row")
        names.append([label_in(row.table.header[place]) for place, answer in answers.items() if answer in YES])
    if {"-1", "0", "1"} <= firsts.keys():
        row, place = firsts["-1"]
        cause = f"{row.place}: {row.table.header[place]} is -1, which beside both 0 and 1 is not a plain no"
        raise FileError(
            row.table.file, f"{cause}; it often means uncertain. Write 0 or 1 for each -1, or delete those rows"
        )
    return names


def _is_ours(table: Table) -> bool:
    """Whether `predict` wrote it. Each of its cells is then one name, exactly."""
    return SEAL in table.header


def _label_cells(rows: list[LocatedRow], columns: ColumnsOf) -> list[str]:
    written = [row.cells[columns[row.table.file].labels[0]] for row in rows]
    cells = list(map(without_apostrophe if _is_ours(rows[0].table) else label_in, written))
    if any(map(is_fraction, set(cells))):  # among fractions, 1.0 is as it was written
        cells = [own if cell and is_fraction(own) else cell for cell, own in zip(cells, written, strict=True)]
    # `predict` writes this word, with no index, where it gives no answer.
    if rows[0].table.column("score") is not None and "unsure" in cells:
        indexes = _cells_of(rows, "index")
        cells = ["" if cell == "unsure" and not index else cell for cell, index in zip(cells, indexes, strict=True)]
    return cells


def _names(
    survey: Survey, rows: list[LocatedRow], columns: ColumnsOf, problems: list[Problem]
) -> tuple[list[list[str]], bool]:
    """Each row's class or tags, and whether they are tags."""
    first = rows[0].table
    if len(columns[first.file].labels) > 1:
        names = _one_hot_names(survey, rows, columns)
        # Where many rows have no 1, that is an answer too.
        many_bare = sum(not each for each in names) > max(1, len(rows) / 20) and survey.wanted != "classes"
        return names, many_bare or any(len(each) > 1 for each in names)
    cells, header = _label_cells(rows, columns), first.header[columns[first.file].labels[0]]
    if _is_ours(first):
        is_taggers = first.column("bestguess") is None and survey.wanted != "classes"
        return [[cell] if cell else [] for cell in cells], is_taggers
    if are_measurements(header, cells):
        cause = f"its column {header} holds measurements, not classes: {len(set(cells))} numbers in {len(cells)} rows"
        if survey.wanted != "classes" or any(map(is_fraction, cells)):
            raise FileError(first.file, f"{cause}. transom learns no numbers; put them into a few named ranges")
        problems.append(Problem(first.file, f"{cause}; each number is read as a class, as was asked"))
    if any(absences := _absences(rows)):
        names = [[cell] if cell and not absent else [] for cell, absent in zip(cells, absences, strict=True)]
        return names, survey.wanted != "classes"
    expected = survey.wanted == "tags" or plain(header) == "tags"
    tags = None if survey.wanted == "classes" else tags_of(set(cells) - {""}, expected)
    if tags is None:
        filled = list(filter(None, cells))
        if len(filled) >= 12 and len(set(filled)) > 0.9 * len(filled) and survey.wanted != "classes":
            cause = f"its column {header} holds a different text for nearly every image, such as a caption or a code"
            raise FileError(first.file, f"{cause}; give a table whose labels are a few classes")
        return [[cell] if cell else [] for cell in cells], False
    return [tags.get(cell, []) for cell in cells], True


def _image_entries(
    survey: Survey, rows: list[LocatedRow], columns: ColumnsOf, problems: list[Problem]
) -> tuple[list[Entry], LabelKind]:
    names, are_tags = _names(survey, rows, columns, problems)
    kind: LabelKind = "tags" if are_tags or survey.wanted == "tags" else "classes"
    entries: dict[tuple[str | None, str], Entry] = {}
    for row, own, absent in zip(rows, names, _absences(rows), strict=True):
        entry = entries.get((row.split, row.image))
        if not own and (kind == "classes" or (row.split == "test" and not absent)):
            if not absent:
                problems.append(Problem(row.table.file, f"{row.place} lacks a label; not used"))
        elif entry is None:
            entries[row.split, row.image] = Entry(row.sample(), row.split, own)
        elif kind == "classes" and same_name(entry.names[0]) != same_name(own[0]):
            cause = f"{row.place}: {row.cells[row.table.image]} is both {entry.names[0]!r} and {own[0]!r}"
            mend = f"keep one label, or give --task {task_for('tags')} if images may have several"
            raise FileError(row.table.file, f"{cause}; {mend}")
        else:
            entries[row.split, row.image] = entry._replace(names=[*entry.names, *own])
    return list(entries.values()), kind


def _weigh_against_folders(survey: Survey, table: Table, column: str, entries: list[Entry]) -> list[Entry]:
    """A column that nothing marks as the label may be a credit or a number, beside folders that are the classes."""
    pairs = {
        (text_name(name_of(folder_of(entry.sample.file))), entry.names[0])
        for entry in entries
        if survey.tree.is_file(entry.sample.file)
    }
    folders, labels = {folder for folder, _ in pairs}, {label for _, label in pairs}
    if len(folders) < 2 or any(is_structural(folder) or folder.isdecimal() for folder in folders):
        return entries
    if len(pairs) == len(folders) == len(labels):
        named = {label: folder for folder, label in pairs if label.isdecimal()}
        return [entry._replace(names=[named.get(entry.names[0], entry.names[0])]) for entry in entries]
    flag = pattern_of(survey, {folder_of(entry.sample.file) for entry in entries})
    cause = f"both its column {column} and the folders {some(sorted(folders))} could be the labels"
    raise FileError(table.file, f"{cause}. Give --column {quoted(column)}, or --labels {quoted(flag)}")


def _has_labels_like(table: Table, trained: Table, columns: Columns) -> bool:
    """Kaggle's `test.csv` has the columns of `train.csv`, but for the labels."""
    names = [
        plain(trained.header[place]) for place in (*columns.labels, *(columns.boxes.places if columns.boxes else ()))
    ]
    return all(table.column(name) is not None for name in names) or table.column(*LABEL_NAMES) is not None


def _describe_classes(survey: Survey, data: DataSet, table: Table) -> None:
    """Open Images labels with codes such as /m/01g317, and names them in a table of its own."""
    near = dict.fromkeys([*survey.tree.listing(folder_of(table.file)), *survey.tree.seen()])
    for file in (file for file in near if re.search(r"class.descriptions.*\.csv$", name_of(file).lower())):
        names = {cells[0]: cells[1] for _, cells in text_rows(file, read_text(file), ",") if any(cells[1:2])}
        if names.keys() >= set(data.classes):
            data.classes = [names[code] for code in data.classes]
            data.also_read.append(file)
            return


def _read(survey: Survey, tables: list[Table], format: str) -> DataSet:
    first, problems = label_columns(survey, tables[0]), list[Problem]()
    unread = [
        t for t in tables[1:] if survey.split_named(t.file) == "test" and not _has_labels_like(t, tables[0], first)
    ]
    tables = [table for table in tables if table not in unread]
    columns = {table.file: label_columns(survey, table) for table in tables}
    for file, each in columns.items():
        if (len(each.labels) > 1, not each.boxes) != (len(first.labels) > 1, not first.boxes):
            raise FileError(file, f"has another kind of label than {tables[0].file}; give --labels with those to use")
    if not (rows := list(located_rows(survey, tables, problems))):
        raise FileError(tables[0].file, "has no row that names an image; fill in its columns")
    kind: LabelKind
    if first.boxes and (survey.wanted != "classes" or not first.labels):
        entries, kind = _box_entries(survey, rows, columns), "boxes"
    else:
        entries, kind = _image_entries(survey, rows, columns, problems)
        if first.guessed and kind == "classes":
            entries = _weigh_against_folders(survey, tables[0], tables[0].header[first.labels[0]], entries)
    data = assemble(survey, format, entries, kind)
    for file, each in columns.items():
        if each.boxes and each.boxes.form:
            own = [sample for sample in data.samples() if sample.label_file == file]
            problems += check_box_form(own, each.boxes.form, file)
    data.problems += problems
    data.unread = [table.file for table in unread]
    _describe_classes(survey, data, tables[0])
    note_splits(survey, tables[0], rows, data)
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
        format = _FORMATS.get(suffix_of(files[0]), "CSV")
        kinds = OBJECTS + CLASSES[:1] if find_box_columns(own[0]) else CLASSES
        yield Claim(format, kinds, files, partial(_read, survey, own, format), has_columns=True)
