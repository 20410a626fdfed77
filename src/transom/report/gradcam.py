"""Grad-CAM over a whole image of any size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.data.labels.good_and_bad import ANOMALOUS
from transom.models.spec import Preprocessing
from transom.tasks.anomaly.answer import Anomaly, class_score
from transom.tasks.answers.base import Prediction
from transom.tasks.classify.task import Classifier
from transom.tasks.classify.whole_image import WholeImagePredictor
from transom.tasks.parts import Runner
from transom.tasks.pixels import normalise, resize, scale_for, scaled, shape_of
from transom.tasks.scale import working_shape
from transom.tasks.task import Task

_LONGEST_PIECE = 2048  # for a model that has no tiles of its own
_STRIDE = 32
_CROP_CELLS, _MOST_CELLS = 56, 2048  # along a crop, and along the image around it


class Evidence(NamedTuple):
    """What speaks for one class in one image."""

    label: str | None  # none where no class was asked for, and nothing was found
    class_index: int | None
    score: float | None
    caption: str
    heat: np.ndarray  # (h, w) from 0 to 1, over the whole upright image
    answer: Prediction  # what `predict` says of the image

    def describe(self) -> dict[str, Any]:
        return {"label": self.label, "index": self.class_index, "score": self.score, "caption": self.caption}


def whole_input(image: Tensor, preprocessing: Preprocessing, longest: int | None) -> Tensor:
    """All of `image` (3, H, W) at the model's own scale, unless that passes `longest`: (1, 3, h, w)."""
    shape = shape_of(image)
    shape = working_shape((max(shape), max(shape)) if preprocessing.crop_mode == "squash" else shape, preprocessing)
    return normalise(resize(image, scaled(shape, scale_for(shape, None, longest)), preprocessing), preprocessing)[None]


def find_evidence(
    task: Task, network: nn.Module, run: Runner, image: Tensor, label: int | None, pause: Callable[[], None]
) -> Evidence:
    """For `label`, or else for the class that `predict` puts first. `pause` is called between the image's pieces."""
    predictor = task.predictor
    with torch.no_grad():
        prepared = predictor.prepare(image)
        (prediction,) = predictor.predict(run, [prepared])
        answer = predictor.answer(prediction)
        if isinstance(answer, Anomaly):
            return _own_heat(answer, task.spec.classes, label)
        label = next(iter(answer.answers()), None) if label is None else label
        if label is None:
            return Evidence(None, None, None, "nothing found", np.zeros((1, 1), np.float32), answer)
        score, unit = _score_of(prediction, label, task.spec.classes)
        if score is None and isinstance(predictor, Classifier):  # its prediction holds only the likeliest classes
            score = float(predictor.scores(run(prepared[None]))[0, label])
    name = task.spec.classes[label]
    caption = f"{name}: not found" if score is None else f"{name}: {score:.1%}{unit}"
    if score is not None and label not in answer.answers():
        caption += ", not an answer"
    with torch.enable_grad():
        if isinstance(predictor, WholeImagePredictor):
            heat = _heat_of_crop(task, network, image, label)
        else:
            heat = _heat_in_pieces(task, network, image, label, pause)
    return Evidence(name, label, score, caption, heat / max(heat.max(), 1e-20), answer)


def _own_heat(answer: Anomaly, classes: list[str], label: int | None) -> Evidence:
    """An anomaly model's score is the peak of its heat, so no gradient is needed to say where it comes from."""
    label = ANOMALOUS if label is None else label
    score, heat = class_score(answer.score, label), class_score(answer.heat, label)
    return Evidence(classes[label], label, score, answer.lines(classes)[0], heat, answer)


def _score_of(prediction: Prediction, label: int, classes: list[str]) -> tuple[float | None, str]:
    """The class's best score or its share of the pixels, and the words that say which it is."""
    lists = [value for value in prediction.describe(classes).values() if isinstance(value, list)]
    own = [entry for entries in lists for entry in entries if isinstance(entry, dict) and entry.get("index") == label]
    if own and "share" in own[0]:
        return own[0]["share"], " of the pixels"
    return max((entry["score"] for entry in own if "score" in entry), default=None), ""


def _heat_of_crop(task: Task, network: nn.Module, image: Tensor, label: int) -> np.ndarray:
    """The score comes from the middle of the image, so no heat lies outside that."""
    preprocessing, device = task.spec.preprocessing, next(network.parameters()).device
    heat = task.predictor.class_heat(network, task.predictor.network_input(image)[None].to(device), label).float().cpu()
    sides = np.array(shape_of(image))
    shares = preprocessing.crop_pct * (sides.min() / sides if preprocessing.crop_mode == "center" else np.ones(2))
    if shares.min() == 1:
        return heat.numpy()
    cells = np.clip(shares * _MOST_CELLS, 1, _CROP_CELLS).astype(int)
    rows, columns = np.round(np.minimum(cells / shares - cells, _MOST_CELLS) / 2).astype(int).tolist()
    inside = F.interpolate(heat[None, None], cells.tolist(), mode="bilinear")[0, 0]
    return F.pad(inside, (columns, columns, rows, rows)).numpy()


def _heat_in_pieces(task: Task, network: nn.Module, image: Tensor, label: int, pause: Callable[[], None]) -> np.ndarray:
    preprocessing, device = task.spec.preprocessing, next(network.parameters()).device
    pixels = whole_input(image, preprocessing, None if preprocessing.tile else _LONGEST_PIECE)
    side = -(-(preprocessing.tile or _LONGEST_PIECE) // _STRIDE) * _STRIDE  # so that the pieces' maps join up

    def heat_of(piece: Tensor) -> np.ndarray:
        pause()
        return task.predictor.class_heat(network, piece.to(device), label).float().cpu().numpy()

    return np.block([[heat_of(piece) for piece in row.split(side, 3)] for row in pixels.split(side, 2)])
