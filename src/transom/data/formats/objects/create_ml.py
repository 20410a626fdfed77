"""Apple's Create ML JSON, as Roboflow writes it for a split and labelImg for each image."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transom.data.dataset import DataSet, Instance, Sample
from transom.data.discover.claims import Claim, alternatives, parsing, read_at_once
from transom.data.discover.locate import Locator
from transom.data.discover.survey import Survey
from transom.data.labels.assemble import Entry, assemble, class_name
from transom.data.labels.box_forms import check_box_form
from transom.files import read_json

FORMAT = "Create ML JSON"
# A list of records, with an image's name and its annotations, which are boxes, names or none.
_START = (
    r'\A\s*\[\s*\{(?=[\s\S]{0,8000}?"image(?:[fF]ilename|URL)?"\s*:\s*")'
    r'[\s\S]*?"annotations?"\s*:\s*\[\s*(?:[\]"]|\{[^{}]*"coordinates")(?![\s\S]*"result")'
)


def _box(place: dict[str, Any], number: int) -> Instance:
    x, y, width, height = (float(place[key]) for key in ("x", "y", "width", "height"))
    return Instance(-1, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), entry=number)


def _entry(file: str, record: dict[str, Any], alone: bool, locator: Locator) -> Entry:
    survey, record = locator.survey, {key.lower(): value for key, value in record.items()}
    written = record.get("imagefilename") or record.get("imageurl") or record["image"]
    if alone and survey.is_sidecar(file):
        image = locator.partner(file, written)
        split = survey.split_of(file) or survey.split_of(image)
    else:
        split = survey.split_named(file)
        image = locator.find(written, locator.folders_for(file, split), split)
    labels = record["annotation"] if "annotation" in record else record["annotations"]
    names = [class_name(each, file) for each in labels if isinstance(each, str)]
    objects = [
        (class_name(each["label"], file), _box(each["coordinates"], number))
        for number, each in enumerate(labels, 1)
        if not isinstance(each, str)
    ]
    return Entry(Sample(image, label_file=file, entry_unit="object"), split, names, objects)


def _read(survey: Survey, files: list[str]) -> DataSet:
    locator, entries = Locator(survey), []
    for file in files:
        records = read_json(Path(file))
        with parsing(file, "Create ML"):
            entries += [_entry(file, record, len(records) == 1, locator) for record in records]
    data = assemble(survey, FORMAT, entries, lists=True)
    data.problems += check_box_form(list(data.samples()), "centre", files[0])
    return data


def claims(survey: Survey) -> Iterator[Claim]:
    files = survey.sniff(".json", _START)
    sidecars = dict.fromkeys(filter(survey.is_sidecar, files))
    for own in filter(None, [list(sidecars), *alternatives(survey, [file for file in files if file not in sidecars])]):
        yield read_at_once(FORMAT, survey, own, _read)
