"""CVAT's own XML, "CVAT for images": boxes, polygons, ellipses, brush masks and tags."""

from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from transom.data.dataset import DataSet, Instance, Sample
from transom.data.discover.claims import Claim, alternatives, parsing, read_at_once, read_xml
from transom.data.discover.locate import Locator
from transom.data.discover.names import split_within
from transom.data.discover.survey import Survey
from transom.data.labels.assemble import Entry, assemble, class_name, unused_shapes
from transom.data.labels.objects import (
    Shape,
    ellipse,
    joined_object,
    outlined_object,
    pasted_object,
    rotated,
    turned_box,
)
from transom.data.labels.run_lengths import expanded
from transom.data.media.images import MAX_PIXELS
from transom.errors import FileError

FORMAT = "CVAT XML"


def _object(shape: Element, size: Shape) -> Instance | None:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    turn = float(shape.get("rotation", 0))
    if shape.tag == "box":
        return Instance(-1, turned_box(numbers("xtl", "ytl", "xbr", "ybr"), turn))
    if shape.tag == "polygon":
        return outlined_object([point.split(",") for point in shape.attrib["points"].split(";")])
    if shape.tag == "ellipse":
        return outlined_object(rotated(ellipse(numbers("cx", "cy"), numbers("rx", "ry")), turn, numbers("cx", "cy")))
    if shape.tag == "mask":  # runs of 0 and 1 in turn, row by row, within a box
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        runs = [int(run) for run in shape.attrib["rle"].split(",")]
        if not sum(runs) == width * height <= MAX_PIXELS:
            raise ValueError(f"a mask's runs cover {sum(runs)} pixels, but its box has {width * height}")
        return pasted_object(expanded(runs).reshape(height, width), left, top, size)
    return None


def _entry(file: str, image: Element, locator: Locator, unused: Counter[str]) -> Entry:
    size = int(image.get("height", 0)), int(image.get("width", 0))
    tags, parts = [], dict[tuple[str, object], list[Instance]]()
    for number, shape in enumerate(image):
        if shape.tag == "tag":
            tags.append(class_name(shape.get("label"), file))
        elif found := _object(shape, size):
            group = int(shape.get("group_id", 0)) or (number,)
            key = class_name(shape.get("label"), file), group if found.outline else (number,)
            parts.setdefault(key, []).append(found._replace(entry=number + 1))
        else:
            unused[shape.tag] += 1
    subset = image.get("subset", "")
    split = split_within(subset) or locator.survey.split_named(file)
    path = locator.find(image.attrib["name"], locator.folders_for(file, split, subset), split)
    objects = [(name, joined_object(found, size)) for (name, _), found in parts.items()]
    sample = Sample(path, stated=size if all(size) else None, label_file=file, entry_unit="shape")
    return Entry(sample, split, tags, objects)


def _read(survey: Survey, files: list[str]) -> DataSet:
    locator, entries, listed, unused = Locator(survey), [], [], Counter[str]()
    for file in files:
        document = read_xml(file)
        if document.find("track") is not None:
            raise FileError(file, 'holds tracks through a video; export it as "CVAT for images" instead')
        with parsing(file, "CVAT"):
            listed += [class_name(name.text, file) for name in document.iterfind("meta/*/labels/label/name")]
            entries += [_entry(file, image, locator, unused) for image in document.iterfind("image")]
    has_tags = any(entry.names for entry in entries)  # then the list mixes their names with those of objects
    data = assemble(survey, FORMAT, entries, listed=[] if has_tags else list(dict.fromkeys(listed)))
    data.problems += unused_shapes(files[0], unused)
    return data


def claims(survey: Survey) -> Iterator[Claim]:
    for files in alternatives(survey, survey.sniff(".xml", r"<annotations[\s>]")):
        yield read_at_once(FORMAT, survey, files, _read)
