"""labelme's layout: a JSON file beside each image."""

import json
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from transom.data.dataset import Instance
from transom.data.labels.run_lengths import cropped
from transom.outputs.base import Answer, Place, Writer, png_base64
from transom.outputs.folder import IMAGES
from transom.outputs.outlines import rings
from transom.tasks.answers.base import Form

_LABELS = IMAGES + "/{}.json"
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


class Labelme(Writer):
    def start(self, form: Form) -> None:
        self.folder.pin("labels.txt", "".join(f"{name}\n" for name in self.classes).encode())

    def patterns(self, result: Answer, converted: Any) -> Sequence[str]:
        return [_LABELS]

    def convert(self, result: Answer) -> dict[str, Any]:
        if result.prediction.form in ("class", "tags"):
            answers = {self.classes[label] for label in result.prediction.answers()}
            return {"flags": {name: name in answers for name in self.classes}, "shapes": []}
        shapes = [
            {"label": self.classes[each.label], **_geometry(each), "group_id": None, "flags": {}}
            | {"description": "" if each.score is None else f"score {each.score:.2f}"}
            for each in result.prediction.findings()
        ]
        return {"flags": {}, "shapes": shapes}

    def write(self, result: Answer, converted: dict[str, Any], place: Place) -> None:
        document = {
            "version": _VERSION,
            **converted,
            "imagePath": PurePosixPath(place.image).name,
            "imageData": None,
            "imageHeight": result["height"],
            "imageWidth": result["width"],
        }
        self.folder.own.write(self.folder.path / _LABELS.format(place.name), json.dumps(document).encode())
