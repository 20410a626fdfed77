"""Label Studio's tasks with predictions, and the labelling interface that goes with them."""

import json
import os
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from transom.data.dataset import Instance
from transom.data.discover.claims import read_xml
from transom.data.labels.escapes import as_line
from transom.data.labels.run_lengths import cropped
from transom.errors import FileError
from transom.files import read_json
from transom.outputs.base import Answer, Destination
from transom.outputs.folder import OutputFolder
from transom.outputs.prelabels.base import LabelWriter, not_among, to_correct
from transom.outputs.prelabels.found import FoundLabels
from transom.tasks.answers.base import Form, Rle
from transom.tasks.answers.palette import class_colour

_CONTROLS = {"class": "Choices", "tags": "Choices", "boxes": "RectangleLabels", "masks": "BrushLabels"}
_INTERFACE = "label-studio.xml"
_PREVIEWS = ".previews"  # hidden, so that no reader takes them for images of the data set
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


def _address(image: str) -> str:
    return f"/data/local-files/?d={quote(os.fsencode(image))}"


class LabelStudio(LabelWriter):
    read_as = "Label Studio"
    shared_file = "label-studio.json"
    folder_files = (shared_file, _INTERFACE)
    needs_preview = True
    holds_guesses = False

    def __init__(self, folder: OutputFolder, classes: Sequence[str], found: FoundLabels) -> None:
        super().__init__(folder, list(map(as_line, classes)), found)
        self.tasks: dict[str, dict[str, Any]] = {}  # by the image's address

    def _listed(self, form: Form) -> list[str]:
        """The classes of the interface that is there."""
        if not (path := self.folder.path / _INTERFACE).exists():
            return []
        if (control := read_xml(str(path)).find(f".//{_CONTROLS[form]}[@name='label']")) is None:
            raise FileError(path, "is for another kind of label than this model gives; choose another --out")
        return [each.get("value", "") for each in control]

    def start(self, form: Form) -> None:
        lacking = not_among(listed := self._listed(form), self.classes)
        view = ElementTree.Element("View")
        ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
        control = ElementTree.SubElement(view, _CONTROLS[form], name="label", toName="image")
        if form == "tags":
            control.set("choice", "multiple")
        for index, name in enumerate([*listed, *lacking]):
            if control.tag == "Choices":
                ElementTree.SubElement(control, "Choice", value=name)
            else:
                ElementTree.SubElement(control, "Label", value=name, background=class_colour(index))
        ElementTree.indent(view)
        self.write_classes(_INTERFACE, ElementTree.tostring(view, "utf-8"), lacking)

    def convert(self, result: Answer) -> dict[str, Any]:
        findings, kind = to_correct(result.prediction, self.classes), _CONTROLS[result.prediction.form].lower()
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

    def write(self, result: Answer, converted: dict[str, Any], destination: Destination) -> None:
        data = {"image": _address(destination.image)}
        if destination.preview:
            image = PurePosixPath(destination.image)
            preview = (image.parent / _PREVIEWS / f"{image.stem}.png").as_posix()
            self.folder.own.write(self.folder.path / preview, destination.preview)
            data = {"file": data["image"], "image": _address(preview)}
        self.tasks[_address(destination.image)] = {"data": data, "predictions": [converted]}

    def close(self) -> None:
        path = self.folder.path / self.shared_file
        with self.folder.rewrite(self.shared_file) as file:
            tasks = read_json(path) if path.exists() else []
            earlier = {task["data"].get("file", task["data"]["image"]): task for task in tasks}
            file.write(json.dumps(list((earlier | self.tasks).values())).encode())
