"""COCO's instances file."""

import json
from collections.abc import Sequence
from typing import Any

from transom.data.dataset import Instance, same_name
from transom.data.labels.run_lengths import mask_area
from transom.data.labels.seals import SEAL, Label, seal_of
from transom.errors import FileError
from transom.files import read_json
from transom.outputs.base import Answer, Destination
from transom.outputs.folder import OutputFolder
from transom.outputs.prelabels.base import LabelWriter, to_correct
from transom.outputs.prelabels.found import ELSEWHERE, IMAGES, FoundLabels

Entry = dict[str, Any]
Labelled = tuple[Entry, list[tuple[str, Entry]]]  # an image, and each of its objects with its class


def _annotation(finding: Instance) -> Entry:
    x0, y0, x1, y1 = finding.box
    area = (mask_area(finding.outline) if finding.outline else 0) or (x1 - x0) * (y1 - y0)
    entry = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": area, "segmentation": finding.outline or [], "iscrowd": 0}
    return entry | ({} if finding.score is None else {"score": finding.score})


def _seal(objects: list[tuple[str, Entry]]) -> str:
    labels = []
    for name, each in objects:
        x, y, width, height = each["bbox"]
        area = mask_area(each["segmentation"]) if each["segmentation"] else None
        labels.append(Label(same_name(name), (x, y, x + width, y + height), area))
    return seal_of(labels)


def _upgraded(image: Entry) -> Entry:
    """Version 1 had no seal, and named each file from the folder, where CVAT needs it from `images`."""
    return image if SEAL in image else image | {"file_name": image["file_name"].removeprefix(f"{IMAGES}/")}


class Coco(LabelWriter):
    forms = ("boxes", "masks")
    read_as = "COCO"
    shared_file = "annotations.json"
    folder_files = (shared_file,)

    def __init__(self, folder: OutputFolder, classes: Sequence[str], found: FoundLabels) -> None:
        super().__init__(folder, classes, found)
        files = {sample.label_file for sample in found.people.values() if sample.label_file}
        others = sorted(file for file in files if found.path_of(file) != self.shared_file)
        if others and found.data and self.read_as in found.data.format:
            cause = "is a COCO file that a second one would contradict"
            raise FileError(others[0], f"{cause}. {ELSEWHERE}")
        self.images: dict[str, Labelled] = {}  # by file

    def convert(self, result: Answer) -> list[tuple[str, Entry]]:
        return [(self.classes[each.label], _annotation(each)) for each in to_correct(result.prediction, self.classes)]

    def write(self, result: Answer, converted: list[tuple[str, Entry]], destination: Destination) -> None:
        name = destination.image.removeprefix(f"{IMAGES}/")
        self.images[name] = {"file_name": name, "width": result["width"], "height": result["height"]}, converted

    def close(self) -> None:
        path = self.folder.path / self.shared_file
        with self.folder.rewrite(self.shared_file) as file:
            earlier = read_json(path) if path.exists() else {"images": [], "annotations": [], "categories": []}
            file.write(json.dumps(self._merged(earlier)).encode())

    def _is_there(self, image: Entry) -> bool:
        return any((self.folder.path / top / image["file_name"]).exists() for top in (IMAGES, ""))

    def _merged(self, earlier: dict[str, list[Entry]]) -> dict[str, Any]:
        """Earlier runs' other images stay, and with them their classes. An image whose file is gone is left out."""
        kept: dict[int, Labelled] = {
            each["id"]: (each, [])
            for each in map(_upgraded, earlier["images"])
            if each["file_name"] not in self.images and self._is_there(each)
        }
        names = {each["id"]: each["name"] for each in earlier["categories"] if kept}
        for each in earlier["annotations"]:
            if each["image_id"] in kept:
                kept[each["image_id"]][1].append((names[each["category_id"]], each))
        ids = {name: id for id, name in enumerate(dict.fromkeys([*names.values(), *self.classes]), 1)}
        new = [each for each in self.images.values() if self._is_there(each[0])]
        images: list[Entry] = []
        annotations: list[Entry] = []
        for image_id, (image, objects) in enumerate([*kept.values(), *new], 1):
            images.append(image | {"id": image_id, SEAL: _seal(objects)})
            for name, each in objects:
                annotations.append(each | {"id": len(annotations) + 1, "image_id": image_id, "category_id": ids[name]})
        return {
            "info": {"description": "Model-labelled by transom"},
            "licenses": [],
            "categories": [{"id": id, "name": name} for name, id in ids.items()],
            "images": images,
            "annotations": annotations,
        }
