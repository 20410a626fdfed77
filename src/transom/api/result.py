"""One image's result."""

from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image
from torch import Tensor

from transom.data.images import to_pil
from transom.report.drawing import draw, shown_classes
from transom.report.pages import data_url, encoded
from transom.tasks.predictions import LabelMap, Objects, Prediction, Ranking

_NOTEBOOK_SIZE = 900


def _describe(prediction: Prediction, classes: Sequence[str]) -> dict[str, Any]:
    match prediction:
        case Ranking(labels, scores):
            return {"top": [{"label": classes[i], "index": i, "score": s} for i, s in zip(labels, scores, strict=True)]}
        case LabelMap(ids):
            shares = shown_classes(ids).items()
            return {"classes": [{"label": classes[i], "index": i, "share": share} for i, share in shares]}
        case Objects(boxes, labels, scores, masks):
            rows = enumerate(zip(labels.tolist(), scores.tolist(), boxes.tolist(), strict=True))
            return {
                "objects": [
                    {"label": classes[label], "index": label, "score": score, "box": box}
                    | ({"mask": masks[row]} if masks else {})
                    for row, (label, score, box) in rows
                ]
            }


class Result(dict[str, Any]):
    """What `predict --json` prints, as a dict whose keys are also attributes. `prediction` holds the arrays."""

    def __init__(
        self, name: str | None, prediction: Prediction, classes: Sequence[str], read: Callable[[], Tensor]
    ) -> None:
        super().__init__(image=name, **_describe(prediction, classes))
        self.prediction, self._classes, self._read = prediction, classes, read

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]

    def draw(self, longest: int | None = None) -> Image.Image:
        """The image with the prediction on it."""
        return draw(to_pil(self._read()), self.prediction, self._classes, longest)

    def _repr_png_(self) -> bytes:
        return encoded(self.draw(_NOTEBOOK_SIZE))


class Results(list[Result]):
    def _repr_html_(self) -> str:
        return "".join(f'<img src="{data_url(result.draw(_NOTEBOOK_SIZE // 2))}"> ' for result in self[:24])
