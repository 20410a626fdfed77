"""The files that name a set's classes."""

import csv
import re
from typing import NamedTuple

from transom.data.dataset import IGNORE
from transom.data.discover.survey import Survey
from transom.data.listing import name_of, read_lines
from transom.data.tables.cells import plain, whole_number
from transom.errors import FileError

NAME_LISTS = (
    "classes.txt",
    "obj.names",
    "_darknet.labels",
    "classes.names",
    "coco.names",
    "labels.txt",
    "_classes.txt",
)


class ClassList(NamedTuple):
    names: list[str]
    source: str
    colours: list[int] | None = None  # packed as 0xRRGGBB
    ids: dict[int, int] | None = None  # a mask's value -> its class, where that is not the value itself


def read_names(path: str) -> list[str]:
    """One name a line. Where every line starts with its own index, that number is not part of the name."""
    lines = read_lines(path)
    numbered = [re.fullmatch(r"(\d+)[\s:,;]+(\S.*)", line) for line in lines]
    if all(found and int(found[1]) == index for index, found in enumerate(numbered)):
        return [found[2] for found in numbered if found]
    return lines


def _packed(red: str, green: str, blue: str) -> int:
    return int(red) << 16 | int(green) << 8 | int(blue)


def _read_labelmap(path: str) -> ClassList:
    """CVAT's `name:r,g,b:parts:actions`, or CamVid's `r g b name`."""
    names, colours = [], []
    for number, line in enumerate(read_lines(path), 1):
        if line.startswith("#"):
            continue
        cvat = re.fullmatch(r"(?P<name>.+?):\s*(?P<r>\d+)\s*,\s*(?P<g>\d+)\s*,\s*(?P<b>\d+)\s*(:.*)?", line)
        if not (found := cvat or re.fullmatch(r"(?P<r>\d+)\s+(?P<g>\d+)\s+(?P<b>\d+)\s+(?P<name>.+)", line)):
            raise FileError(path, f"cannot read entry {number}; write each class as name:red,green,blue::")
        names.append(found["name"].strip())
        colours.append(_packed(*found.group("r", "g", "b")))
    return ClassList(names, path, colours)


def _read_table(path: str) -> ClassList:
    """Roboflow's `Pixel Value, Class`, or `name,r,g,b`."""
    lines = read_lines(path)
    for delimiter in ",;\t":
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
        for start, header in enumerate([plain(cell) for cell in row] for row in rows[:20]):
            name = next((key for key in ("class", "name", "classname", "classnames", "label") if key in header), None)
            keys = next((keys for keys in (["pixelvalue"], ["r", "g", "b"]) if {*keys} <= {*header}), None)
            if not (name and keys):
                continue
            body = [
                dict(zip(header, row, strict=False)) for row in rows[start + 1 :] if any(row) and row != rows[start]
            ]
            body = [row | {key: whole_number(row.get(key, "")) for key in keys} for row in body]
            if not body or not all(row.get(name) and all(row.get(key, "").isdecimal() for key in keys) for row in body):
                raise FileError(path, f"every row needs a {name}, and whole numbers for {', '.join(keys)}")
            if len(keys) == 3:
                return ClassList([row[name] for row in body], path, [_packed(*(row[k] for k in keys)) for row in body])
            named = sorted((int(row["pixelvalue"]), row[name]) for row in body)
            return ClassList([name for _, name in named], path, ids={value: i for i, (value, _) in enumerate(named)})
    raise FileError(path, "needs the columns `Pixel Value` and `Class`, or `name`, `r`, `g` and `b`")


_READERS = {
    "labelmap.txt": _read_labelmap,
    "label_colors.txt": _read_labelmap,
    "classes.txt": lambda path: ClassList(read_names(path), path),
    "class_names.txt": lambda path: ClassList(read_names(path), path),
    "_classes.csv": _read_table,
    "class_dict.csv": _read_table,
}


def is_class_list(file: str) -> bool:
    return name_of(file).lower() in (*_READERS, *NAME_LISTS)


def find_class_list(survey: Survey, folder: str) -> ClassList | None:
    """For the masks in `folder`."""
    path = survey.tree.nearest(folder, *_READERS) or survey.tree.child(survey.root, *_READERS)
    return _READERS[name_of(path).lower()](path) if path else None


def ade20k_classes(path: str | None) -> ClassList:
    """From `objectInfo150.txt`. In ADE20K alone, 0 is void and the classes count from 1."""
    names = [line.split(None, 4)[-1] for line in read_lines(path)[1:]] if path else list(map(str, range(150)))
    return ClassList(names, path or "ADE20K", ids={0: IGNORE} | {index + 1: index for index in range(len(names))})


VOC_CLASSES = ClassList(
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "  # noqa: SIM905
    "pottedplant sheep sofa train tvmonitor".split(),
    "Pascal VOC",
)
