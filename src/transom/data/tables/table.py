"""Tables whose rows name images: CSV as spreadsheets save it, lists with spaces, and JSON lines."""

import csv
import io
import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from transom.data.dataset import same_name
from transom.data.discover.names import is_prose, some, split_name
from transom.data.discover.survey import Survey, head, is_image
from transom.data.listing import read_text, stem_of, suffix_of
from transom.errors import FileError

FILE_NAMES = ("file", "filename", "filepath", "path", "image", "imagepath", "imagename", "imagefile", "img", "imageid")
LABEL_NAMES = ("label", "class", "classname", "labelname", "category", "labels", "target", "tags")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".txt")
_SPLIT_NAMES = ("split", "set", "subset")
# Columns that tell of the file, or number the rows.
_NOT_LABELS = re.compile(
    r"(image|img)?(width|height|depth|size|url|id)|index|idx|unnamed\d*|k?fold|"
    "|source|licen[cs]e|author|photographer|credit|copyright"
)
_NAMES_A_FILE = re.compile("id$|image|img|file|name|photo")
_REWRITTEN = re.compile(r"(-?\d+)\.0+|nan|null|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_HEADER_WITHIN = 20  # rows; titles may stand above it
_LOOKED_AT = 500

Row = tuple[int, list[str]]  # its line, and its cells


def plain(name: str) -> str:
    """A column's name, whatever its case and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def whole_number(cell: str) -> str:
    """A spreadsheet or pandas may have written 3 as 3.0, and an empty cell as NaN."""
    found = _REWRITTEN.fullmatch(cell)
    return (found[1] or "") if found else cell


def several_columns(file: str, names: list[str]) -> FileError:
    numbered = " Without a header, columns go by their numbers." if all(map(str.isdecimal, names)) else ""
    cause = f"several columns could be the label: {some(names, 30)}.{numbered}"
    return FileError(file, f"{cause} Give --column {shlex.quote(names[0])}, or another")


def _cell(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(each, list | dict) for each in value):
        return json.dumps(list(map(str, value)), ensure_ascii=False)
    return "" if value is None else json.dumps(value) if isinstance(value, list | dict) else str(value).strip()


def _flattened(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Hugging Face keeps an image's boxes in `objects`, as lists of equal length. Each becomes a row."""
    objects = record.get("objects")
    if not (isinstance(objects, dict) and "bbox" in objects):
        return [record]
    boxes, name = objects["bbox"], next((key for key in ("category", "categories", "label") if key in objects), "")
    rest = {key: value for key, value in record.items() if key != "objects"}
    pairs = list(zip(boxes, objects.get(name, ["object"] * len(boxes)), strict=True)) or [([None] * 4, None)]
    return [rest | dict(zip("xywh", box, strict=True)) | {"label": label} for box, label in pairs]


def _json_rows(file: str, text: str) -> Iterator[Row]:
    keys: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records = _flattened(json.loads(line)) if line.strip() else []
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise FileError(file, f"line {number} is not one JSON object with an image's name and labels") from None
        for record in records:
            is_first = not keys
            keys += [key for key in record if key not in keys]
            if is_first:
                yield 0, keys  # the header, which grows as later records bring new keys
            yield number, [_cell(record.get(key)) for key in keys]


def _rows(file: str, text: str, delimiter: str) -> Iterator[Row]:
    if suffix_of(file) == ".jsonl":
        yield from _json_rows(file, text)
        return
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=False)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise FileError(file, f"line {reader.line_num}: {error}") from None


@dataclass
class Table:
    file: str
    delimiter: str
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
        for line, cells in _rows(self.file, read_text(self.file), self.delimiter):
            cells = cells + [""] * (width - len(cells))
            repeats_header = cells[self.image] == self.header[self.image] and list(map(plain, cells)) == names
            if line > self.header_line and not repeats_header:
                yield line, cells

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
        return not (labelled or boxes or len(self.others) >= 4 or any(map(recurs, self.others)))


def _images_named(survey: Survey, rows: list[list[str]], place: int) -> set[str]:
    return {cell for row in rows if place < len(row) and survey.named(cell := row[place])}


def _by_usual_header(survey: Survey, file: str, delimiter: str, rows: list[Row]) -> Table | None:
    for position, (line, header) in enumerate(rows[:_HEADER_WITHIN]):
        names = list(map(plain, header))
        places = [names.index(name) for name in FILE_NAMES if name in names]
        if places and set(names) & set(LABEL_NAMES):
            body = [cells for _, cells in rows[position + 1 :]]
            if len(places) > 1:
                places.sort(key=lambda place: -len(_images_named(survey, body, place)))
            if suffix_of(file) != ".txt" or _images_named(survey, body, places[0]):  # prose has such words too
                return Table(file, delimiter, header, line, places[0], body)
    return None


def _by_content(survey: Survey, file: str, delimiter: str, rows: list[Row]) -> Table | None:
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
    return Table(file, delimiter, header, line, image, body)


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


def read_table(survey: Survey, file: str) -> Table | None:
    """From the file's start; `None` if its rows name no images. The delimiter is the one that makes such a column."""
    text = head(file)
    if len(text) > 1 << 14 and "\n" in text:
        text = text.rpartition("\n")[0]  # the last line may be cut
    candidates = []
    for delimiter in {".jsonl": ",", ".txt": "\t,; "}.get(suffix_of(file), ",;\t|"):
        rows: list[Row] = []
        with suppress(FileError):  # if the rows before show a table, its reader will say what is wrong
            rows.extend(islice(_rows(file, text, delimiter), _LOOKED_AT))
        candidates += [(delimiter, rows)] if rows else []
    for find in (_by_usual_header, _by_content):
        tables = [table for delimiter, rows in candidates if (table := find(survey, file, delimiter, rows))]
        if tables:
            # Under the wrong delimiter a whole row is one cell, which may still end in an image's name.
            table = max(tables, key=lambda each: len(each.header))
            _describe_columns(table, survey.group)
            return table
    return None


def find_tables(survey: Survey) -> dict[str, Table]:
    def may_be_one(file: str) -> bool:
        in_image_sets = "imagesets" in survey.relative(file).lower().split("/")
        return not (in_image_sets or is_prose(stem_of(file)) or "submission" in stem_of(file).lower())

    files = []
    for suffix in TABLE_SUFFIXES:
        found = survey.with_suffix(suffix)
        apart = [file for file in found if not survey.is_sidecar(file)]
        files += found if len(found) - len(apart) < 3 else apart  # a table may share its stem with an image by chance
    files = [file for file in files if may_be_one(file) or file in survey.given_labels]
    return {file: table for file in files if (table := read_table(survey, file))}
