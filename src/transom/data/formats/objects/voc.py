"""Pascal VOC XML, as labelImg writes it too: one file for each image, anywhere."""

import math
from collections.abc import Iterator
from functools import partial
from xml.etree.ElementTree import Element

from transom.data.dataset import DataSet, Instance, Sample
from transom.data.discover.claims import OBJECTS, Claim, parsing, read_xml
from transom.data.discover.locate import Locator
from transom.data.discover.survey import Survey
from transom.data.labels.assemble import Entry, NamedObject, assemble, class_name
from transom.data.labels.box_forms import check_box_form
from transom.data.labels.objects import turned_box
from transom.data.listing import folder_of
from transom.errors import FileError

FORMAT = "Pascal VOC XML"


def _objects(file: str, document: Element) -> Iterator[NamedObject]:
    for number, each in enumerate(document.findall("object"), 1):
        name = class_name(each.findtext("name"), file)
        if each.find("bndbox") is None and (turned := each.find("robndbox")) is not None:  # roLabelImg's
            x, y, width, height, angle = (float(turned.findtext(key, "")) for key in ("cx", "cy", "w", "h", "angle"))
            lying = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            yield name, Instance(-1, turned_box(lying, math.degrees(angle)), entry=number)
            continue
        try:
            x0, y0, x1, y1 = (float(each.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax"))
        except ValueError:
            raise FileError(file, f"the object {name!r} needs numbers for xmin, ymin, xmax and ymax") from None
        difficult = (each.findtext("difficult") or "").strip().lower() in ("1", "true")
        if turn := each.findtext("attributes/attribute[name='rotation']/value"):  # CVAT's, which counts from 0
            box = turned_box((x0, y0, x1, y1), float(turn))
        elif max(x1, y1) <= 1 and (x0, y0) != (1, 1):  # shares of the image
            box = x0, y0, x1, y1
        else:  # Corners count from 1 and include the last pixel. Some tools write a 0 at the edge all the same.
            box = x0 - 1 if x0 else 0, y0 - 1 if y0 else 0, x1, y1
        yield name, Instance(-1, box, crowd=difficult, entry=number)


def _stated(document: Element) -> tuple[float, float] | None:
    sides = [(document.findtext(f"size/{key}") or "").strip().partition(".")[0] for key in ("height", "width")]
    return (int(sides[0]), int(sides[1])) if all(side.isdecimal() and int(side) for side in sides) else None


def _read(survey: Survey, files: list[str]) -> DataSet:
    locator, entries = Locator(survey), {}
    for file in files:
        if (document := read_xml(file)).tag == "annotation":
            sample = Sample(
                locator.partner(file, (document.findtext("filename") or "").strip()), stated=_stated(document)
            )
            split = survey.split_of(file) or survey.split_of(sample.file)
            sample.label_file, sample.entry_unit = file, "object"
            with parsing(file, "Pascal VOC"):
                entries[file] = Entry(sample, split, objects=list(_objects(file, document)))
    locator.check_one_each({file: entry.sample.file for file, entry in entries.items()})
    data = assemble(survey, FORMAT, list(entries.values()), "boxes", lists=True)
    data.problems += check_box_form(list(data.samples()), "corners", folder_of(files[0]))
    return data


def claims(survey: Survey) -> Iterator[Claim]:
    if files := survey.sniff(".xml", r"<annotation[\s>]"):
        yield Claim(FORMAT, OBJECTS, files, partial(_read, survey, files))
