"""Finding the tables whose rows name images, their headers, and the columns that could be labels."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from transom.data.dataset import same_name
from transom.data.discover.names import is_prose, some, split_name, split_within
from transom.data.discover.survey import Survey, head, is_image
from transom.data.listing import read_text, stem_of, suffix_of
from transom.data.tables.cells import are_packed, plain
from transom.data.tables.rows import WORKBOOKS, Row, json_rows, sheets, text_rows
from transom.errors import FileError

FILE_NAMES = ("file", "filename", "filepath", "path", "image", "imagepath", "imagename", "imagefile", "img", "imageid")
LABEL_NAMES = ("label", "class", "classname", "labelname", "category", "labels", "target", "tags")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".txt", *WORKBOOKS)
_SPLIT_NAMES = ("split", "set", "subset")
# Columns that tell of the file, or number the rows.
_NOT_LABELS = re.compile(
    r"(image|img)?(width|height|depth|size|url|id)|index|idx|unnamed\d*|k?fold|"
    "|source|licen[cs]e|author|photographer|credit|copyright"
)
_NAMES_A_FILE = re.compile("id$|image|img|file|name|photo")
_HEADER_WITHIN = 20  # rows; titles may stand above it
_LOOKED_AT = 500
_LONG_ROWS = 1 << 24  # bytes to look at where the usual start of a file holds hardly a row

Source = Callable[[], Iterable[Row]]


@dataclass
class Table:
    file: str
    source: Source  # of all its rows
    header: list[str]  # without one in the file, the columns are "1", "2" and so on
    header_line: int
    image: int  # the column that names images
    first_rows: list[list[str]]
    split: int | None = None
    group: int | None = None  # the column that `--group` names
    others: tuple[int, ...] = ()  # the columns that could be labels

    def rows(self) -> Iterator[Row]:
        """Every row under the header, as wide as the header."""
        names, width = list(map(plain, self.header)), len(self.header)
        for line, cells in self.source():
            cells = cells + [""] * (width - len(cells))
            repeats_header = cells[self.image] == self.header[self.image] and list(map(plain, cells)) == names
            if line > self.header_line and not repeats_header:
                yield line, cells

    @property
    def unit(self) -> str:
        return "row" if suffix_of(self.file) in WORKBOOKS else "line"

    def cells(self, place: int) -> list[str]:
        """The start of one column."""
        return [row[place] for row in self.first_rows]

    def column(self, *names: str) -> int | None:
        """The first of `names` that the table has, beside those of its images and their groups."""
        own = list(map(plain, self.header))
        places = (own.index(name) for name in names if name in own)
        return next((place for place in places if place not in (self.image, self.group)), None)

    @property
    def is_list(self) -> bool:
        """Whether it only lists images: no other column has values that recur as classes do."""

        def recurs(place: int) -> bool:
            values = [row[place] for row in self.first_rows if row[place]]
            parts = [part for value in values for part in re.split("[;|]", value)]
            return len(set(parts)) < min(len(parts), max(8, len(parts) / 2))

        boxes = re.search("box|xmin|rle|pixels|predictionstring", " ".join(map(plain, self.header)))
        known = self.column(*LABEL_NAMES)
        labelled = known is not None and any(row[known] for row in self.first_rows)
        packed = any(are_packed(self.header[place], self.cells(place)) for place in self.others)
        return not (labelled or boxes or packed or len(self.others) >= 4 or any(map(recurs, self.others)))


def _images_named(survey: Survey, rows: list[list[str]], place: int) -> set[str]:
    return {cell for row in rows if place < len(row) and survey.named(cell := row[place])}


def _by_usual_header(survey: Survey, file: str, source: Source, rows: list[Row]) -> Table | None:
    for position, (line, header) in enumerate(rows[:_HEADER_WITHIN]):
        names = list(map(plain, header))
        places = [names.index(name) for name in FILE_NAMES if name in names]
        if places and set(names) & set(LABEL_NAMES):
            body = [cells for _, cells in rows[position + 1 :]]
            if len(places) > 1:
                places.sort(key=lambda place: -len(_images_named(survey, body, place)))
            if suffix_of(file) != ".txt" or _images_named(survey, body, places[0]):  # prose has such words too
                return Table(file, source, header, line, places[0], body)
    return None


def _by_content(survey: Survey, file: str, source: Source, rows: list[Row]) -> Table | None:
    """The image column is the one whose cells name the most images. The header is the last row of words above them."""
    cells = [row for _, row in rows]
    width = Counter(map(len, cells[-20:][::-1])).most_common(1)[0][0]
    named = [_images_named(survey, cells, place) for place in range(min(width, 64))]
    image = max(
        range(len(named)),
        key=lambda place: (len(named[place]), any(map(is_image, named[place])), place > 0 and not cells[0][0]),
    )
    first = next(
        (position for position, row in enumerate(cells) if named[image].intersection(row[image : image + 1])), 0
    )
    above = [
        (line, row) for line, row in rows[:first] if len(row) >= width and len(list(filter(None, row))) >= min(2, width)
    ]
    headers = [(line, row) for line, row in above if not re.search(r"\d", row[image]) and not is_image(row[image])]
    headers = [(line, row) for line, row in headers if _NAMES_A_FILE.search(plain(row[image]))] or headers
    line, header = headers[-1] if headers else (0, [str(place + 1) for place in range(width)])
    body = [row for number, row in rows if number > line]
    written = {row[image] for row in body if image < len(row)}
    if not named[image] or (len(named[image]) < len(written) / 2 and not all(map(is_image, written))):
        return None
    if all(name.isdecimal() for name in named[image]):  # any column of small numbers may seem to name `1.png`
        says_so = _NAMES_A_FILE.search(plain(header[image])) or width == 1
        if not says_so or len(named[image]) < min(50, len(survey.stems) / 3):
            return None
    if not headers and sum(len(row) == width for row in body) < 0.9 * len(body):
        return None
    return Table(file, source, header, line, image, body)


def _describe_columns(table: Table, group: str | None) -> None:
    rows = table.first_rows = [row + [""] * (len(table.header) - len(row)) for row in table.first_rows]
    others = [place for place in range(len(table.header)) if place != table.image and any(row[place] for row in rows)]
    splits = [place for place in others if all(split_name(row[place]) for row in rows if row[place])]
    splits = [place for place in splits if plain(table.header[place]) not in LABEL_NAMES]
    table.split = next((place for place in (table.column(*_SPLIT_NAMES), *splits) if place is not None), None)
    if group:
        table.group = next(
            (place for place, name in enumerate(table.header) if same_name(name) == same_name(group)), None
        )
    table.others = tuple(
        place
        for place in others
        if place not in (table.split, table.group)
        and not _NOT_LABELS.fullmatch(plain(table.header[place]))
        and not all(is_image(row[place]) for row in rows if row[place])
    )


def _table_in(survey: Survey, file: str, readings: list[tuple[Source, list[Row]]]) -> Table | None:
    """Of several `readings` of a file, each with its first rows, the one in which a column names images."""
    for find in (_by_usual_header, _by_content):
        tables = [table for source, rows in readings if rows and (table := find(survey, file, source, rows))]
        if tables:
            # Under the wrong delimiter a whole row is one cell, which may still end in an image's name.
            table = max(tables, key=lambda each: len(each.header))
            _describe_columns(table, survey.group)
            return table
    return None


def _text_reading(file: str, start: str, delimiter: str) -> tuple[Source, list[Row]]:
    parse = partial(json_rows, file) if suffix_of(file) == ".jsonl" else partial(text_rows, file, delimiter=delimiter)
    rows: list[Row] = []
    with suppress(FileError):  # if the rows before show a table, its reader will say what is wrong
        rows.extend(islice(parse(start), _LOOKED_AT))
    return lambda: parse(read_text(file)), rows


def _text_table(survey: Survey, file: str) -> Table | None:
    text = head(file)
    if len(text) > 1 << 14 and text.count("\n") < 8:
        text = head(file, _LONG_ROWS)
    if len(text) > 1 << 14 and "\n" in text:
        text = text.rpartition("\n")[0]  # the last line may be cut
    # NumPy's savetxt lines up a .csv with spaces.
    for delimiters in {".jsonl": [","], ".txt": ["\t,; "]}.get(suffix_of(file), [",;\t|", " "]):
        if table := _table_in(survey, file, [_text_reading(file, text, each) for each in delimiters]):
            return table
    return None


def _all_sheets(tables: dict[str, Table]) -> Table:
    """Sheets with the same columns are one table. If they are named after splits, it gains a column of those."""
    first, splits = next(iter(tables.values())), {name: split_within(name) for name in tables}
    width, by_split = len(first.header), first.split is None and any(splits.values())

    def rows() -> Iterator[Row]:
        if any(list(map(plain, table.header)) != list(map(plain, first.header)) for table in tables.values()):
            cause = f"its sheets {some(tables)} all name images, but have different columns"
            raise FileError(first.file, f"{cause}; save the one that holds the labels as a file of its own")
        for name, table in tables.items():
            for line, cells in table.rows():
                yield line, [*cells[:width], splits[name] or "train"] if by_split else cells

    whole = replace(first, source=rows, header_line=0)
    if by_split:
        first_rows = [[*row[:width], "train"] for row in first.first_rows]
        return replace(whole, header=[*first.header, "of sheet names"], first_rows=first_rows, split=width)
    return whole


def _workbook_table(survey: Survey, file: str) -> Table | None:
    try:
        readings = {name: (rows.copy, rows[:_LOOKED_AT]) for name, rows in sheets(file).items()}
    except FileError:  # it is then named among the files that nothing explains
        return None
    tables = {name: table for name, reading in readings.items() if (table := _table_in(survey, file, [reading]))}
    labelled = {name: table for name, table in tables.items() if not table.is_list}
    return _all_sheets(labelled) if len(labelled) > 1 else next(iter((labelled or tables).values()), None)


def read_table(survey: Survey, file: str) -> Table | None:
    """From the file's start; `None` if its rows name no images."""
    return _workbook_table(survey, file) if suffix_of(file) in WORKBOOKS else _text_table(survey, file)


def find_tables(survey: Survey) -> dict[str, Table]:
    def may_be_one(file: str) -> bool:
        in_image_sets = "imagesets" in survey.tree.relative(file).lower().split("/")
        is_text = suffix_of(file) == ".txt" and is_prose(stem_of(file))
        return not (in_image_sets or is_text or "submission" in stem_of(file).lower())

    def is_remarks(table: Table) -> bool:
        named_so = is_prose(stem_of(table.file)) and table.file not in survey.given_labels
        return named_so and table.column(*LABEL_NAMES) is None

    files = []
    for suffix in TABLE_SUFFIXES:
        found = survey.with_suffix(suffix)
        apart = [file for file in found if not survey.is_sidecar(file)]
        files += found if len(found) - len(apart) < 3 else apart  # a table may share its stem with an image by chance
    files = [file for file in files if may_be_one(file) or file in survey.given_labels]
    return {file: table for file in files if (table := read_table(survey, file)) and not is_remarks(table)}
