"""COCO JSON: the official layout, and Roboflow's, Label Studio's and CVAT's exports."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from transom.data.dataset import Annotation, DataSet, Problem, Sample
from transom.data.listing import child, split_folders, split_name, walk
from transom.data.locate import Locator
from transom.data.objects import clean_outline, outline_box
from transom.errors import FileError
from transom.files import read_json

_OTHER_KINDS = ("captions", "person_keypoints", "image_info", "panoptic", "stuff")


def _documents(given: Path) -> dict[Path, dict[str, Any]]:
    files = [given] if given.is_file() else [Path(file) for file in walk(given, (".json",), depth=2)]
    found = {}
    for path in files:
        if path.suffix.lower() != ".json" or (path != given and path.name.lower().startswith(_OTHER_KINDS)):
            continue
        try:
            document = read_json(path)
        except FileError:
            named_so = path == given or re.search("instances|annotations|coco", path.name.lower())
            if named_so or re.search(rb'"(images|annotations|categories)"', path.read_bytes()):
                raise
            continue
        if isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys():
            found[path] = document
    # Keypoint files repeat the people of the instance files.
    plain = {path: each for path, each in found.items() if not any("keypoints" in a for a in each["annotations"][:1])}
    return {
        path: each
        for path, each in (plain or found).items()
        if not any("caption" in a for a in each["annotations"][:1])
    }


def _categories(document: dict[str, Any]) -> dict[str, tuple[str, Any]]:
    """Id as text -> name and id, in id order, less a parent that no object uses."""
    used = {str(each["category_id"]) for each in document["annotations"]}
    children = Counter(each.get("supercategory") for each in document["categories"])
    kept = [
        each
        for each in document["categories"]
        if str(each["id"]) in used or not (children[each["name"]] and each.get("supercategory") in ("none", None, ""))
    ]
    kept.sort(key=lambda each: (len(str(each["id"])), str(each["id"])))
    return {str(each["id"]): (str(each["name"]).strip(), each["id"]) for each in kept}


def _image_folders(root: Path, path: Path, split: str | None) -> list[Path]:
    """Where this file's images may lie, likeliest first."""
    parents = [folder for folder in (child(root, "images"), root) if folder and folder.is_dir()]
    named = [child(parent, path.stem.lower().rpartition("_")[2]) for parent in parents]
    by_split = [split_folders(parent).get(split or "") for parent in parents if not any(named)]
    beside = [path.parent, child(path.parent, "images", "data")] if path.parent != root else []
    return [folder for folder in (*named, *by_split, *beside, *parents) if folder and folder.is_dir()]


def _read_document(
    data: DataSet, path: Path, document: dict[str, Any], split: str | None, locator: Locator
) -> list[Sample]:
    categories = _categories(document)
    data.classes += [
        name for name in dict.fromkeys(name for name, _ in categories.values()) if name not in data.classes
    ]
    labels = {key: data.classes.index(name) for key, (name, _) in categories.items()}
    data.category_ids[split or "train"] = dict(categories.values())
    folders, samples = _image_folders(data.root, path, split), {}
    for image in document["images"]:
        if (key := str(image["id"])) in samples:
            raise FileError(path, f"two images have the id {key}, so their objects cannot be told apart; renumber them")
        stated = (float(image["height"]), float(image["width"])) if image.get("height") and image.get("width") else None
        samples[key] = Sample(locator.find(image["file_name"], folders), image_id=image["id"], stated=stated)
    strays = 0
    for each in document["annotations"]:
        if (label := labels.get(str(each["category_id"]))) is None:
            raise FileError(path, f"annotation {each.get('id')} has the unlisted category {each['category_id']!r}")
        if (sample := samples.get(str(each["image_id"]))) is None:
            strays += 1
            continue
        outline = clean_outline(each.get("segmentation"))
        x, y, width, height = map(float, each.get("bbox") or outline_box(outline))
        crowd, area = bool(int(each.get("iscrowd") or 0)), float(each.get("area") or 0) or None
        sample.objects.append(Annotation(label, (x, y, x + width, y + height), outline, crowd, area))
    if strays:
        data.problems.append(Problem(str(path), f"{strays} objects belong to no listed image; dropped"))
    return list(samples.values())


def read(given: Path) -> DataSet | None:
    if not (documents := _documents(given)):
        return None
    root = given
    if given.is_file():
        root = given.parent.parent if given.parent.name.lower() == "annotations" else given.parent
    files: dict[str | None, Path] = {}
    for path in documents:
        words = reversed(re.split(r"[\W_]+", str(path.relative_to(root))))
        split = next(filter(None, map(split_name, words)), None)
        if split in files or (split is None and len(documents) > 1):
            raise FileError(path, "cannot tell which split this is among several files; name each train, val or test")
        files[split] = path
    data, locator = DataSet(root, "detect", "COCO", [], {}), Locator(root)
    for split, path in sorted(files.items(), key=lambda item: item[0] != "train"):
        try:
            data.splits[split or "train"] = _read_document(data, path, documents.pop(path), split, locator)
        except FileError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"an entry lacks {error}" if isinstance(error, KeyError) else f"an entry is malformed ({error})"
            raise FileError(path, f"{cause}; export the COCO file again") from None
    return data
