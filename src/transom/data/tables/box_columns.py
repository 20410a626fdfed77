"""The columns in which a table keeps its boxes."""

import re
from typing import NamedTuple

from transom.data.discover.names import some
from transom.data.labels.box_forms import Form
from transom.data.tables.cells import plain
from transom.data.tables.table import Table
from transom.errors import FileError

Box = tuple[float, float, float, float]

_FORMS: dict[Form, tuple[str, ...]] = {
    "corners": (
        "xmin ymin xmax ymax",
        "x1 y1 x2 y2",
        "x0 y0 x1 y1",
        "left top right bottom",
        "xtl ytl xbr ybr",
        "minx miny maxx maxy",
    ),
    "centre": tuple(
        f"{xy} {wh}"
        for xy in ("xcenter ycenter", "centerx centery", "xc yc", "cx cy")
        for wh in ("w h", "width height")
    ),
    "size": tuple(f"{xy} {wh}" for xy in ("x y", "xmin ymin", "left top", "x1 y1") for wh in ("w h", "width height")),
}
_NUMBER = re.compile(r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?")


class BoxColumns(NamedTuple):
    places: tuple[int, ...]  # four columns, or one that holds four numbers
    form: Form | None  # none where nothing tells

    def read(self, file: str, line: int, cells: list[str]) -> Box | None:
        """x0, y0, x1, y1; `None` for the empty cells of an image with no objects."""
        own = [cells[place] for place in self.places]
        texts = _NUMBER.findall(own[0]) if len(own) == 1 else [cell.replace(",", ".") for cell in own]
        if all(text.lower() in ("", "nan") for text in texts):
            return None
        if self.form is None:
            raise FileError(
                file, "its boxes could be x, y, width, height or two corners; make them four columns named so"
            )
        try:
            a, b, c, d = map(float, texts)
        except ValueError:
            raise FileError(file, f"line {line}: a box needs four numbers, not {' '.join(own)[:60]!r}") from None
        if self.form == "centre":
            return a - c / 2, b - d / 2, a + c / 2, b + d / 2
        if self.form == "size" and max(a, b, c, d) <= 1 and not all(value.is_integer() for value in (a, b, c, d)):
            raise FileError(
                file,
                "x and y in shares of the image could be a box's corner or its centre; "
                "write them in pixels, or call a centre's columns x_center and y_center",
            )
        return (a, b, c, d) if self.form == "corners" else (a, b, a + c, b + d)


def find_box_columns(table: Table) -> BoxColumns | None:
    names = list(map(plain, table.header))
    for prefix in ("bbox", "box", "bb", ""):  # beside `bbox_width`, `width` is the image's
        for form, spellings in _FORMS.items():
            for wanted in ([prefix + name for name in spelling.split()] for spelling in spellings):
                if set(wanted) <= set(names):
                    return BoxColumns(tuple(map(names.index, wanted)), form)
    if (place := table.column("bbox", "box", "boundingbox", "bounds")) is None:
        return None
    # One cell is COCO's x, y, width, height, which shows as soon as one width is less than its x.
    boxes = [list(map(float, found)) for row in table.first_rows if len(found := _NUMBER.findall(row[place])) == 4]
    return BoxColumns((place,), "size" if any(c <= a or d <= b for a, b, c, d in boxes) else None)


def check_not_boxes(table: Table) -> None:
    """Several rows an image, with four columns of numbers, are boxes whatever those columns are called."""
    rows = table.first_rows
    numbers = [place for place in table.others if all(_NUMBER.fullmatch(row[place].replace(",", ".")) for row in rows)]
    varied = [table.header[place] for place in numbers if len({row[place] for row in rows}) > 2]
    if len(varied) >= 4 and len({row[table.image] for row in rows}) < len(rows):
        cause = f"its columns {some(varied, 8)} look like boxes; in a header, call them xmin, ymin, xmax and ymax"
        raise FileError(table.file, cause)
