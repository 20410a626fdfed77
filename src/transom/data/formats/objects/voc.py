"""Pascal VOC XML, as labelImg writes it too: one file for each image, anywhere."""

from collections.abc import Iterator
from functools import partial
from xml.etree.ElementTree import Element

from transom.data.dataset import DataSet, Instance, Sample
from transom.data.discover.claims import OBJECTS, Claim, read_xml
from transom.data.discover.locate import Locator
from transom.data.discover.survey import Survey
from transom.data.labels.assemble import Entry, NamedObject, assemble, class_name
from transom.errors import FileError

FORMAT = "Pascal VOC XML"


def _objects(file: str, document: Element) -> Iterator[NamedObject]:
    for each in document.findall("object"):
        name = class_name(each.findtext("name"), file)
        try:
            x0, y0, x1, y1 = (float(each.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax"))
        except ValueError:
            raise FileError(file, f"the object {name!r} needs numbers for xmin, ymin, xmax and ymax") from None
        difficult = (each.findtext("difficult") or "").strip().lower() in ("1", "true")
        # Corners count from 1 and include the last pixel. Some tools write a 0 at the edge all the same.
        yield name, Instance(-1, (x0 - 1 if x0 else 0, y0 - 1 if y0 else 0, x1, y1), crowd=difficult)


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
            entries[file] = Entry(sample, split, objects=list(_objects(file, document)))
    locator.check_one_each({file: entry.sample.file for file, entry in entries.items()})
    return assemble(survey, FORMAT, list(entries.values()), "boxes", lists=True)


def claims(survey: Survey) -> Iterator[Claim]:
    if files := survey.sniff(".xml", r"<annotation[\s>]"):
        yield Claim(FORMAT, OBJECTS, files, partial(_read, survey, files))
