"""The lists of the Keras and PyTorch ports of YOLO: on each line an image, then x0,y0,x1,y1,class for each box."""

import re
from collections.abc import Iterator
from functools import partial

from transom.data.dataset import DataSet, Instance, Sample
from transom.data.discover.claims import Claim, alternatives
from transom.data.discover.locate import Locator
from transom.data.discover.survey import Survey, head, is_image
from transom.data.labels.assemble import Entry, assemble
from transom.data.labels.box_forms import check_box_form
from transom.data.labels.class_lists import NAME_LISTS, read_names
from transom.data.listing import folder_of, read_text
from transom.errors import FileError

FORMAT = "YOLO Keras list"
_NUMBER = r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
_BOX = rf"(?:{_NUMBER}[,;] ?){{4}}\d+(?:\.0*)?"
_LINE = re.compile(rf"(.+?\.\w{{3,4}})((?:\s+{_BOX})*)[,;]*")
_WITH_BOXES = re.compile(rf"\.[A-Za-z]{{3,4}}(?:[ \t]+{_BOX})+[,; \t]*\r?$", re.MULTILINE)


def _name_list(survey: Survey, file: str) -> str | None:
    others = [each for each in survey.tree.seen() if each.lower().endswith(("classes.txt", ".names"))]
    return survey.tree.nearest(folder_of(file), *NAME_LISTS) or (others[0] if len(others) == 1 else None)


def _entries(file: str, names: list[str], locator: Locator) -> Iterator[Entry]:
    split = locator.survey.split_named(file)
    for number, line in enumerate(map(str.strip, read_text(file).splitlines()), 1):
        if not line:
            continue
        if not (found := _LINE.fullmatch(line)) or not is_image(found[1]):
            raise FileError(
                file, f"cannot read line {number}; write an image's path, then x0,y0,x1,y1,class for each box"
            )
        objects = []
        for box in re.findall(_BOX, found[2]):
            x0, y0, x1, y1, label = map(float, re.split("[,;]", box))
            if names and label >= len(names):
                cause = f"line {number}: class {label:g} is not among the {len(names)} names; add it to the list"
                raise FileError(file, cause)
            name = names[int(label)] if names else str(int(label))
            objects.append((name, Instance(-1, (x0, y0, x1, y1), entry=number)))
        image = locator.find(found[1], locator.folders_for(file, split), split)
        yield Entry(Sample(image, label_file=file, entry=number), split, objects=objects)


def _read(survey: Survey, files: list[str]) -> DataSet:
    locator, entries, listed = Locator(survey), list[Entry](), list[str]()
    lists = {file: _name_list(survey, file) for file in files}
    usual = next(filter(None, lists.values()), None)
    for file in files:
        own = lists[file] or usual
        names = read_names(own) if own else []
        entries += _entries(file, names, locator)
        listed += names
    data = assemble(survey, FORMAT, entries, "boxes", list(dict.fromkeys(listed)))
    data.named_classes = bool(listed)
    data.problems += check_box_form(list(data.samples()), "corners", files[0])
    return data


def claims(survey: Survey) -> Iterator[Claim]:
    apart = [file for file in survey.with_suffix(".txt") if not survey.is_sidecar(file)]
    for files in alternatives(survey, [file for file in apart if _WITH_BOXES.search(head(file))]):
        yield Claim(FORMAT, ("boxes",), files, partial(_read, survey, files), explains=files)
