"""COCO's instances file."""

import json
from collections.abc import Sequence
from typing import Any

from transom.data.dataset import Instance
from transom.data.labels.run_lengths import cropped
from transom.files import read_json
from transom.outputs.base import Answer, Place, Writer
from transom.outputs.folder import OutputFolder

Entry = dict[str, Any]
Labelled = tuple[Entry, list[tuple[str, Entry]]]  # an image, and each of its objects with its class


def _annotation(finding: Instance) -> Entry:
    x0, y0, x1, y1 = finding.box
    area = int(cropped(finding.outline)[0].sum() if finding.outline else 0) or (x1 - x0) * (y1 - y0)
    entry = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": area, "segmentation": finding.outline or [], "iscrowd": 0}
    return entry | ({} if finding.score is None else {"score": finding.score})


class Coco(Writer):
    forms = ("boxes", "masks")
    shared_file = "annotations.json"

    def __init__(self, folder: OutputFolder, classes: Sequence[str]) -> None:
        super().__init__(folder, classes)
        self.images: dict[str, Labelled] = {}  # by file

    def convert(self, result: Answer) -> list[tuple[str, Entry]]:
        return [(self.classes[each.label], _annotation(each)) for each in result.prediction.findings()]

    def write(self, result: Answer, converted: list[tuple[str, Entry]], place: Place) -> None:
        image = {"file_name": place.image, "width": result["width"], "height": result["height"]}
        self.images[place.image] = image, converted

    def close(self) -> None:
        path = self.folder.path / self.shared_file
        with self.folder.rewrite(self.shared_file) as file:
            earlier = read_json(path) if path.exists() else {"images": [], "annotations": [], "categories": []}
            file.write(json.dumps(self._merged(earlier)).encode())

    def _merged(self, earlier: dict[str, list[Entry]]) -> dict[str, Any]:
        """Earlier runs' other images stay, and with them their classes."""
        kept: dict[int, Labelled] = {
            each["id"]: (each, []) for each in earlier["images"] if each["file_name"] not in self.images
        }
        names = {each["id"]: each["name"] for each in earlier["categories"] if kept}
        for each in earlier["annotations"]:
            if each["image_id"] in kept:
                kept[each["image_id"]][1].append((names[each["category_id"]], each))
        ids = {name: id for id, name in enumerate(dict.fromkeys([*names.values(), *self.classes]), 1)}
        images: list[Entry] = []
        annotations: list[Entry] = []
        for image_id, (image, objects) in enumerate([*kept.values(), *self.images.values()], 1):
            images.append(image | {"id": image_id})
            for name, each in objects:
                annotations.append(each | {"id": len(annotations) + 1, "image_id": image_id, "category_id": ids[name]})
        return {
            "info": {"description": "Model-labelled by transom"},
            "licenses": [],
            "categories": [{"id": id, "name": name} for name, id in ids.items()],
            "images": images,
            "annotations": annotations,
        }
