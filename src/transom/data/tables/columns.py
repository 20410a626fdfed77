"""Which of a table's columns hold its labels."""

from typing import NamedTuple

from transom.data.discover.claims import CLASSES
from transom.data.discover.names import some
from transom.data.discover.survey import Survey, UnmatchedFlag
from transom.data.tables.box_columns import BoxColumns, check_not_boxes, find_box_columns
from transom.data.tables.cells import are_measurements, are_packed, are_run_lengths, plain, whole_number
from transom.data.tables.table import LABEL_NAMES, Table
from transom.errors import FileError, quoted

YES, NO = {"1", "true", "yes"}, {"0", "-1", "false", "no", ""}
CLASS_NAMES = (*LABEL_NAMES, "classid", "categoryname", "categoryid", "labelid")
CROWD_NAMES = ("isgroupof", "iscrowd", "difficult")


class Columns(NamedTuple):
    labels: tuple[int, ...]  # several are one-hot; with none, every box is an "object"
    boxes: BoxColumns | None
    guessed: bool = False  # nothing but its being alone says that the column is the label


def answer_in(cell: str) -> str:
    """A one-hot cell, to be looked up in `YES` and `NO`. Text such as `n/a` is in neither."""
    return "" if cell.lower() == "nan" else (whole_number(cell) or cell).lower()


def several_columns(file: str, names: list[str], likeliest: str | None = None, more: str = "") -> FileError:
    numbered = " Without a header, columns go by their numbers." if all(map(str.isdecimal, names)) else ""
    cause = f"several columns could be the label: {some(names, 30)}.{numbered}"
    return FileError(file, f"{cause} Give --column {quoted(likeliest or names[0])}{more}, or another")


def given_columns(table: Table, given: str) -> tuple[int, ...]:
    names = list(map(plain, table.header))
    wanted = [given] if plain(given) in names else given.split(",")
    if lacking := [name for name in wanted if plain(name) not in names]:
        cause = f"has no column {lacking[0]!r}; its columns are {some(table.header, 30)}"
        raise UnmatchedFlag(table.file, cause, "--column")
    return tuple(table.header.index(name) if name in table.header else names.index(plain(name)) for name in wanted)


def _is_one_hot(table: Table, place: int) -> bool:
    """A stray cell is named later, with its line."""
    answers = [answer_in(cell) for cell in table.cells(place)]
    strays = sum(answer not in YES | NO for answer in answers)
    allowed = max(1, len(answers) / 20) if len(answers) >= 8 and YES.intersection(answers) else 0
    return strays <= allowed and (not strays or bool(NO.intersection(answers) - {""}))


def likeliest_label(table: Table, places: tuple[int, ...]) -> str:
    """For advice: one-hot columns together; or else the first column that has a few values, and words if possible."""
    if table.header_line and len(one_hot := [place for place in places if _is_one_hot(table, place)]) > 1:
        return ",".join(table.header[place] for place in one_hot)

    def unlikeness(place: int) -> tuple[bool, ...]:
        cells = table.cells(place)
        few = 1 < len(set(cells)) <= max(2, len(cells) / 2)
        return are_measurements(table.header[place], cells), not few, not all(cells)

    return table.header[min(places, key=unlikeness)]


def _packed(table: Table, place: int, others: tuple[int, ...]) -> FileError:
    name, cells = table.header[place], table.cells(place)
    if are_run_lengths(name, cells):
        cause = f"its column {name} holds masks as run lengths, not classes; leave out --task to read them"
    else:
        tool = ", as Turi Create writes them" if any("coordinates" in cell for cell in cells) else ""
        cause = f"its column {name} packs boxes or masks into text{tool}, which transom does not read"
        cause += "; convert them to COCO JSON"
    if rest := tuple(other for other in others if not are_packed(table.header[other], table.cells(other))):
        cause += f". To learn only a class for each image, give --column {quoted(likeliest_label(table, rest))}"
    return FileError(table.file, cause)


def label_columns(survey: Survey, table: Table) -> Columns:
    boxes = find_box_columns(table)
    if not boxes and survey.wanted not in CLASSES:
        check_not_boxes(table)
    about_boxes = (
        (*boxes.places, table.column(*CROWD_NAMES), table.column("area"), table.column("confidence", "score"))
        if boxes
        else ()
    )
    others = tuple(place for place in table.others if place not in about_boxes)
    given = (
        [place for place in given_columns(table, survey.column) if place not in about_boxes] if survey.column else []
    )
    known = table.column(*CLASS_NAMES)
    # Boxes or masks in one column are labels too, and a class from another would pass them over.
    for place in given if survey.column else [known] if boxes and known is not None else others:
        if are_packed(table.header[place], table.cells(place)) and not _is_remark(table, place, known):
            raise _packed(table, place, others)
    if survey.column:
        return Columns(tuple(given), boxes)
    if known is not None:
        return Columns((known,), boxes)
    if len(others) == 1 or (boxes and not others):
        return Columns(others, boxes, guessed=True)
    if not others:
        raise FileError(table.file, f"has no column of labels, only {some(table.header, 30)}; add one called label")
    if not boxes and all(_is_one_hot(table, place) for place in others):
        return Columns(others, None)
    raise several_columns(table.file, [table.header[place] for place in others], likeliest_label(table, others))


def _is_remark(table: Table, place: int, label: int | None) -> bool:
    """JSON about the photo, such as its camera's settings, beside a column that is plainly the label."""
    return label not in (None, place) and plain(table.header[place]) in ("meta", "metadata", "exif", "info", "extra")
