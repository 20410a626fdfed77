"""Label Studio's tasks with predictions, and the labelling interface that goes with them."""

import json
import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from transom.data.dataset import Instance
from transom.data.labels.run_lengths import cropped
from transom.files import read_json
from transom.outputs.base import Answer, Place, Writer
from transom.outputs.folder import OutputFolder
from transom.tasks.answers.base import Form, Rle
from transom.tasks.answers.palette import class_colour

_CONTROLS = {"class": "Choices", "tags": "Choices", "boxes": "RectangleLabels", "masks": "BrushLabels"}
_LONGEST_RUN = 1 << 16


def _bits(values: Any, count: int) -> np.ndarray:
    """(n,) -> (n, count), highest bit first."""
    return (np.asarray(values)[:, None] >> np.arange(count)[::-1] & 1).astype(np.uint8)


def brush_rle(mask: Rle) -> list[int]:
    """The brush's code for a mask's RGBA bytes, row by row.

    The header holds their number, the bits in a value, and four choices for the bits in a run's length, each less one.
    A run is a 1, its choice, its length less one, and its value.
    """
    (height, width), (pixels, left, top) = mask["size"], cropped(mask)
    rows, columns = np.diff(pixels, prepend=False, append=False).nonzero()
    changes, total = (rows + top) * width + columns + left, height * width
    starts = np.union1d(changes[changes < total], np.arange(0, total, _LONGEST_RUN // 4))
    lengths, values = 4 * np.diff(starts, append=total), np.searchsorted(changes, starts, "right") % 2 * 255
    header = [_bits([4 * total], 32), _bits([8 - 1], 5), _bits([3 - 1, 4 - 1, 8 - 1, 16 - 1], 4)]
    runs = _bits(0b111 << 24 | (lengths - 1) << 8 | values, 27)
    return np.packbits(np.concatenate([part.ravel() for part in (*header, runs)])).tolist()


def _geometry(finding: Instance, width: int, height: int) -> dict[str, Any]:
    if finding.outline:
        return {"format": "rle", "rle": brush_rle(finding.outline)}
    x0, y0, x1, y1 = (100 * np.divide(finding.box, (width, height) * 2)).tolist()
    return {"x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0, "rotation": 0}


class LabelStudio(Writer):
    shared_file = "label-studio.json"

    def __init__(self, folder: OutputFolder, classes: Sequence[str]) -> None:
        super().__init__(folder, classes)
        self.tasks: dict[str, dict[str, Any]] = {}  # by the image's address

    def start(self, form: Form) -> None:
        view = ElementTree.Element("View")
        ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
        control = ElementTree.SubElement(view, _CONTROLS[form], name="label", toName="image")
        if form == "tags":
            control.set("choice", "multiple")
        for index, name in enumerate(self.classes):
            if control.tag == "Choices":
                ElementTree.SubElement(control, "Choice", value=name)
            else:
                ElementTree.SubElement(control, "Label", value=name, background=class_colour(index))
        ElementTree.indent(view)
        self.folder.pin("label-studio.xml", ElementTree.tostring(view, "utf-8"))

    def convert(self, result: Answer) -> dict[str, Any]:
        findings, kind = result.prediction.findings(), _CONTROLS[result.prediction.form].lower()
        names, common = [self.classes[each.label] for each in findings], {"from_name": "label", "to_name": "image"}
        regions: list[dict[str, Any]]
        if kind == "choices":
            regions = [common | {"type": kind, "value": {kind: names}}] if names else []
        else:
            width, height = result["width"], result["height"]
            regions = [
                common
                | {"id": f"region{index}", "type": kind, "original_width": width, "original_height": height}
                | {"image_rotation": 0, "value": _geometry(each, width, height) | {kind: [name]}}
                | ({} if each.score is None else {"score": each.score})
                for index, (each, name) in enumerate(zip(findings, names, strict=True))
            ]
        scores = [each.score for each in findings if each.score is not None]
        return {"model_version": "transom", "result": regions} | ({"score": float(np.mean(scores))} if scores else {})

    def write(self, result: Answer, converted: dict[str, Any], place: Place) -> None:
        address = f"/data/local-files/?d={quote(os.fsencode(place.image))}"
        self.tasks[address] = {"data": {"image": address}, "predictions": [converted]}

    def close(self) -> None:
        path = self.folder.path / self.shared_file
        with self.folder.rewrite(self.shared_file) as file:
            earlier = {task["data"]["image"]: task for task in read_json(path)} if path.exists() else {}
            file.write(json.dumps(list((earlier | self.tasks).values())).encode())
