"""The files that name a segmentation set's classes."""

import re
from pathlib import Path
from typing import NamedTuple

from transom.data.listing import child, read_lines
from transom.errors import FileError


class ClassList(NamedTuple):
    names: list[str]
    source: str
    colours: list[int] | None = None  # packed as 0xRRGGBB


def read_names(path: Path) -> list[str]:
    """One name a line. Where every line starts with its own index, that number is not part of the name."""
    lines = read_lines(path)
    numbered = [re.fullmatch(r"(\d+)[\s:,;]+(\S.*)", line) for line in lines]
    if all(found and int(found[1]) == index for index, found in enumerate(numbered)):
        return [found[2] for found in numbered if found]
    return lines


def _read_labelmap(path: Path) -> ClassList:
    """CVAT's `name:r,g,b:parts:actions`."""
    names, colours = [], []
    for line in read_lines(path):
        if not line.startswith("#"):
            if not (found := re.fullmatch(r"(.+?):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:.*)?", line)):
                raise FileError(path, f"cannot read {line!r}; write each class as name:red,green,blue::")
            names.append(found[1].strip())
            colours.append(int(found[2]) << 16 | int(found[3]) << 8 | int(found[4]))
    return ClassList(names, str(path), colours)


def find_class_list(root: Path) -> ClassList | None:
    if path := child(root, "labelmap.txt"):
        return _read_labelmap(path)
    path = child(root, "classes.txt", "class_names.txt")
    return ClassList(read_names(path), str(path)) if path else None


def ade20k_classes(root: Path) -> ClassList:
    if not (path := child(root, "objectinfo150.txt")):
        return ClassList([str(index) for index in range(150)], "ADE20K")
    return ClassList([line.split(None, 4)[-1] for line in read_lines(path)[1:]], str(path))


VOC_CLASSES = ClassList(
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "  # noqa: SIM905
    "pottedplant sheep sofa train tvmonitor".split(),
    "Pascal VOC",
)
