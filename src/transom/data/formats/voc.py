"""Pascal VOC XML: in `Annotations/`, or next to each image."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from transom.data.dataset import Annotation, DataSet, Problem, Sample
from transom.data.image_sets import read_image_sets
from transom.data.listing import child, split_name, walk
from transom.data.locate import Locator
from transom.errors import FileError


def _parse(file: str) -> Element:
    try:
        return ElementTree.parse(file).getroot()
    except DefusedXmlException:
        raise FileError(file, "declares XML entities, which are never expanded; remove its DOCTYPE") from None
    except (ParseError, ValueError, LookupError) as error:
        raise FileError(file, f"not valid XML ({error})") from None


def _objects(file: str, document: Element) -> list[tuple[str, Annotation]]:
    objects = []
    for each in document.findall("object"):
        name = (each.findtext("name") or "").strip()
        try:
            x0, y0, x1, y1 = (float(each.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax"))
        except ValueError:
            raise FileError(file, f"the object {name!r} needs numbers for xmin, ymin, xmax and ymax") from None
        if not name:
            raise FileError(file, "an object has no name")
        difficult = (each.findtext("difficult") or "").strip().lower() in ("1", "true")
        # Corners count from 1 and include the last pixel. Some tools write a 0 at the edge all the same.
        objects.append((name, Annotation(-1, (x0 - 1 if x0 else 0, y0 - 1 if y0 else 0, x1, y1), crowd=difficult)))
    return objects


def _image(file: Path, document: Element, root: Path, locator: Locator) -> str:
    """The image of the same stem; tools often leave a stale `filename` behind after a rename."""
    inside = file.parent.relative_to(root).parts
    twins = [
        root.joinpath(*(name if part.lower() in ("annotations", "labels") else part for part in inside))
        for name in ("JPEGImages", "images", "Images")
    ]
    found = locator.find(file.stem, [file.parent, *twins])
    written = (document.findtext("filename") or "").strip()
    return found if Path(found).is_file() or not written else locator.find(written, [file.parent, *twins])


def _stated(document: Element) -> tuple[float, float] | None:
    sides = [(document.findtext(f"size/{key}") or "").strip().partition(".")[0] for key in ("height", "width")]
    return (int(sides[0]), int(sides[1])) if all(side.isdecimal() and int(side) for side in sides) else None


def read(root: Path) -> DataSet | None:
    if not root.is_dir():
        return None
    locator, found = Locator(root), {}
    for file in walk(child(root, "annotations") or root, (".xml",), depth=2):
        if (document := _parse(file)).tag == "annotation":
            sample = Sample(_image(Path(file), document, root, locator), stated=_stated(document))
            found[Path(file)] = sample, _objects(file, document)
    if not found:
        return None
    classes = sorted({name for _, objects in found.values() for name, _ in objects})
    data = DataSet(root, "detect", "Pascal VOC XML", classes, {})
    for sample, objects in found.values():
        sample.objects = [each._replace(label=classes.index(name)) for name, each in objects]
    if lists := read_image_sets(root, "main"):
        by_stem = {path.stem: sample for path, (sample, _) in found.items()}
        for split, stems in lists.items():
            data.splits[split] = [by_stem[stem] for stem in stems if stem in by_stem]
            if missing := [stem for stem in stems if stem not in by_stem]:
                cause = f"{len(missing)} names in the {split} list have no XML, such as {missing[0]}; not used"
                data.problems.append(Problem(str(root), cause))
        return data
    for path, (sample, _) in found.items():
        folders = [Path(file).parent for file in (path, sample.file) if Path(file).is_relative_to(root)]
        named = next(filter(None, (split_name(part) for f in folders for part in f.relative_to(root).parts)), None)
        data.splits.setdefault(named or "train", []).append(sample)
    return data
