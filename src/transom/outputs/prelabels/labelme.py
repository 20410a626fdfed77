"""labelme's layout: a JSON file beside each image."""

import base64
import json
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from transom.data.dataset import Instance
from transom.data.labels.escapes import as_line, unescaped
from transom.data.labels.run_lengths import cropped
from transom.data.labels.seals import SEAL, seal_of
from transom.data.listing import read_lines
from transom.outputs.base import Answer, Destination
from transom.outputs.prelabels.base import LabelWriter, labels_in, not_among, png_base64, to_correct
from transom.outputs.prelabels.outlines import rings
from transom.tasks.answers.base import Form

_CLASSES = "labels.txt"
_VERSION = "5.4.0"  # the first with mask shapes


def _geometry(finding: Instance) -> dict[str, Any]:
    """labelme's polygon has one outline, so a mask with holes or several parts stays a mask."""
    if finding.outline:
        pixels, left, top = cropped(finding.outline)
        if len(outlines := rings(pixels)) == 1:
            return {"shape_type": "polygon", "points": (outlines[0] + np.array([left, top])).tolist()}
        if outlines:
            last = [left + pixels.shape[1] - 1, top + pixels.shape[0] - 1]
            mask = png_base64(Image.fromarray(pixels.astype(np.uint8) * 255))
            return {"shape_type": "mask", "points": [[left, top], last], "mask": mask}
    return {"shape_type": "rectangle", "points": np.reshape(finding.box, (2, 2)).tolist()}


class Labelme(LabelWriter):
    read_as = "labelme"
    folder_files = (_CLASSES,)
    needs_preview = True

    def start(self, form: Form) -> None:
        path, data = self.folder.path / _CLASSES, self.found.data
        known = data.classes if data and self.found.people else []
        listed = list(map(unescaped, read_lines(path))) if path.exists() else known
        lacking = not_among(listed, self.classes)
        self.write_classes(_CLASSES, "".join(f"{as_line(name)}\n" for name in [*listed, *lacking]).encode(), lacking)

    def label_file(self, image: str) -> str:
        return f"{image.rpartition('.')[0]}.json"

    def convert(self, result: Answer) -> dict[str, Any]:
        return self._labels(result) | {SEAL: seal_of(labels_in(result.prediction, self.classes, tight=True))}

    def _labels(self, result: Answer) -> dict[str, Any]:
        if result.prediction.form in ("class", "tags"):
            answers = {self.classes[label] for label in result.prediction.answers()}
            return {"flags": {as_line(name): name in answers for name in self.classes}, "shapes": []}
        shapes = [
            {"label": as_line(self.classes[each.label]), **_geometry(each), "group_id": None, "flags": {}}
            | {"description": "" if each.score is None else f"score {each.score:.2f}"}
            for each in to_correct(result.prediction, self.classes)
        ]
        return {"flags": {}, "shapes": shapes}

    def write(self, result: Answer, converted: dict[str, Any], destination: Destination) -> None:
        document = {
            "version": _VERSION,
            **converted,
            "imagePath": PurePosixPath(destination.image).name,
            "imageData": destination.preview and base64.b64encode(destination.preview).decode(),
            "imageHeight": result["height"],
            "imageWidth": result["width"],
        }
        self.folder.own.write(self.folder.path / self.label_file(destination.image), json.dumps(document).encode())
