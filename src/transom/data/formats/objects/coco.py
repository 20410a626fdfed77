"""COCO JSON: the official layout, and Roboflow's, Label Studio's and CVAT's exports."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from transom.data.dataset import DataSet, Instance, Problem, Sample
from transom.data.discover.claims import OBJECTS, Claim, alternatives, parsing
from transom.data.discover.locate import Locator
from transom.data.discover.survey import Survey, head
from transom.data.labels.assemble import class_name
from transom.data.labels.box_forms import check_box_form
from transom.data.labels.objects import clean_outline, outline_box, turned_box
from transom.data.labels.run_lengths import run_totals
from transom.data.labels.seals import SEAL
from transom.data.listing import name_of
from transom.errors import FileError
from transom.files import read_json

_OTHER_KINDS = ("captions", "person_keypoints", "image_info", "panoptic", "stuff")
_PARTS = ("images", "annotations", "categories")

Document = dict[str, Any]


def _documents(survey: Survey) -> tuple[dict[str, Document], list[str]]:
    """The files of objects, and COCO's files of other kinds."""
    found, others = {}, []
    for file in survey.with_suffix(".json"):
        name, given = name_of(file).lower(), file in survey.given_labels
        if name.startswith(_OTHER_KINDS) and not given:
            others += [
                file,
                *survey.tree.under(file.rpartition(".")[0]),
                *survey.tree.under(file.rpartition(".")[0] + "_pixelmaps"),
            ]
            continue
        start = head(file).lstrip()
        named_so = given or re.search("instances|annotations|coco", name)
        if not (named_so or (start[:1] == "{" and re.search(r'"(images|annotations|categories|licenses)"\s*:', start))):
            continue
        document = read_json(Path(file))
        if isinstance(document, dict) and {"images", "categories"} <= document.keys() and "annotations" not in document:
            others.append(file)
        elif isinstance(document, dict) and {"images", "annotations"} <= document.keys():
            first = (
                document["annotations"][0]
                if isinstance(document["annotations"], list) and document["annotations"]
                else {}
            )
            if isinstance(first, dict) and "caption" in first:
                others.append(file)
            else:
                found[file] = document | {"has_keypoints": isinstance(first, dict) and "keypoints" in first}
    # Keypoint files repeat the people of the instance files.
    plain = {file: document for file, document in found.items() if not document["has_keypoints"]} or found
    return plain, others + [file for file in found if file not in plain]


def _categories(file: str, document: Document) -> dict[str, tuple[str, Any]]:
    """Id as text -> name and id, in id order, less a parent that no object uses."""
    used = set(map(str, {each["category_id"] for each in document["annotations"]}))
    children = Counter(each.get("supercategory") for each in document["categories"])
    kept = [
        each
        for each in document["categories"]
        if str(each["id"]) in used or not (children[each["name"]] and each.get("supercategory") in ("none", None, ""))
    ]
    kept.sort(key=lambda each: (len(str(each["id"])), str(each["id"])))
    return {str(each["id"]): (class_name(each["name"], file), each["id"]) for each in kept}


def _is_from_cvat(file: str, document: Document) -> bool:
    """CVAT marks every brush mask as a crowd, only because COCO keeps RLE for crowds."""
    blank_licence = document.get("licenses") == [{"name": "", "id": 0, "url": ""}]
    has_attributes = any("occluded" in (each.get("attributes") or ()) for each in document["annotations"][:1])
    return blank_licence or has_attributes or name_of(file) == "instances_default.json"


def _rotation(attributes: Any) -> float:
    """CVAT keeps a box as it was before it was turned."""
    return float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0


def _check_runs(file: str, masks: list[dict[str, Any]]) -> None:
    """The decoder trusts runs to fill the image exactly."""
    for start in range(0, len(masks), 2000):
        batch = masks[start : start + 2000]
        texts = [mask["counts"] if isinstance(mask["counts"], str) else "0" for mask in batch]
        for mask, total in zip(batch, run_totals([text or "0" for text in texts]), strict=True):
            if not isinstance(mask["counts"], str):
                total = sum(mask["counts"]) if all(isinstance(n, int) and n >= 0 for n in mask["counts"]) else -1
            if total != (pixels := mask["size"][0] * mask["size"][1]):
                cause = f"an RLE mask's runs cover {total:.0f} pixels, but its size has {pixels}"
                raise FileError(file, f"{cause}; export the COCO file again")


def _read_document(data: DataSet, file: str, document: Document, split: str | None, locator: Locator) -> list[Sample]:
    if lacking := [part for part in _PARTS if not isinstance(document.get(part), list)]:
        raise FileError(file, f'its "{lacking[0]}" is missing or not a list; export the COCO file again')
    categories = _categories(file, document)
    data.classes = list(dict.fromkeys([*data.classes, *(name for name, _ in categories.values())]))
    labels = {key: data.classes.index(name) for key, (name, _) in categories.items()}
    data.category_ids[split or "train"] = dict(categories.values())
    folders, samples = locator.folders_for(file, split), {}
    for image in document["images"]:
        if (key := str(image["id"])) in samples:
            raise FileError(file, f"two images have the id {key}, so their objects cannot be told apart; renumber them")
        stated = (float(image["height"]), float(image["width"])) if image.get("height") and image.get("width") else None
        sample = samples[key] = Sample(locator.find(image["file_name"], folders, split), stated=stated)
        sample.image_id, sample.seal = image["id"], image.get(SEAL)
        sample.label_file, sample.entry_unit = file, "annotation"
    _check_runs(
        file,
        [
            clean_outline(o)
            for each in document["annotations"]
            if (o := each.get("segmentation")) and isinstance(o, dict)
        ],
    )
    strays, from_cvat = 0, _is_from_cvat(file, document)
    for each in document["annotations"]:
        if (label := labels.get(str(each["category_id"]))) is None:
            raise FileError(file, f"annotation {each.get('id')} has the unlisted category {each['category_id']!r}")
        if (owner := samples.get(str(each["image_id"]))) is None:
            strays += 1
            continue
        outline = clean_outline(each.get("segmentation"))
        x, y, width, height, *more = map(float, each.get("bbox") or outline_box(outline))
        if any(more):
            cause = f"the bbox of annotation {each.get('id')} has more than four numbers, perhaps an angle or a score"
            raise FileError(file, f"{cause}; write x, y, width and height of the upright box, or give a polygon")
        box = x, y, x + width, y + height
        if "attributes" in each and (turn := _rotation(each["attributes"])) and not outline:
            box = turned_box(box, turn)
        crowd = bool(int(each.get("iscrowd") or 0)) and not (from_cvat and isinstance(outline, dict))
        area = float(each.get("area") or 0) or None
        owner.objects.append(Instance(label, box, outline, crowd, area, entry=each.get("id")))
    if strays:
        data.problems.append(Problem(file, f"{strays} objects belong to no listed image; dropped"))
    data.problems += check_box_form(list(samples.values()), "size", file)
    return list(samples.values())


def _read(survey: Survey, files: list[str], documents: dict[str, Document]) -> DataSet:
    data, locator = DataSet(Path(survey.root), "boxes", "COCO", [], {}), Locator(survey)
    splits = {file: survey.split_named(file) for file in files}
    for file in sorted(files, key=lambda file: splits[file] not in ("train", None)):
        with parsing(file, "COCO"):
            samples = _read_document(data, file, documents.pop(file), splits[file], locator)
        earlier = data.splits.setdefault(splits[file] or "train", [])
        if earlier and (twice := {sample.file for sample in earlier} & {sample.file for sample in samples}):
            raise FileError(file, f"labels {min(twice)}, and so does another file; give --labels with those to use")
        earlier += samples
    data.split_source = "the names of the JSON files" if any(splits.values()) else None
    return data


def claims(survey: Survey) -> Iterator[Claim]:
    documents, others = _documents(survey)
    for files in alternatives(survey, list(documents)):
        yield Claim("COCO", OBJECTS, files, partial(_read, survey, files, documents), others)
