"""Ultralytics' layout: `data.yaml`, and a text file of boxes or polygons for each image."""

from collections.abc import Sequence

import numpy as np

from transom.data.dataset import Instance
from transom.outputs.base import Answer, Place, Writer
from transom.outputs.folder import IMAGES
from transom.outputs.outlines import polygon
from transom.tasks.answers.base import Form

_LABELS = "labels/{}.txt"


def _row(finding: Instance, size: tuple[int, int]) -> str:
    if finding.outline:
        points = polygon(finding)
    else:
        low, high = np.reshape(finding.box, (2, 2))
        points = np.array([(low + high) / 2, high - low])
    return " ".join([str(finding.label), *(f"{value:.8g}" for value in (points / size).ravel())]) + "\n"


class Yolo(Writer):
    forms = ("boxes", "masks")

    def start(self, form: Form) -> None:
        import yaml

        settings = {"train": IMAGES, "val": IMAGES, "names": dict(enumerate(self.classes))}
        self.folder.pin("data.yaml", yaml.safe_dump(settings, encoding="utf-8", allow_unicode=True, sort_keys=False))

    def patterns(self, result: Answer, converted: bytes) -> Sequence[str]:
        return [_LABELS]

    def convert(self, result: Answer) -> bytes:
        size = result["width"], result["height"]
        return "".join(_row(finding, size) for finding in result.prediction.findings()).encode()

    def write(self, result: Answer, converted: bytes, place: Place) -> None:
        self.folder.own.write(self.folder.path / _LABELS.format(place.name), converted)
