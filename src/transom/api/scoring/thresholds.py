"""`eval --threshold`, `--recall` and `--save`: when a classifier or an anomaly model answers with a class."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from transom.api.sources import find_folder, open_network
from transom.data.dataset import Sample, class_keys, same_name
from transom.errors import FileError, InputError, unknown
from transom.files import lock_folder
from transom.models.folder import write_folder
from transom.models.spec import ModelSpec
from transom.tasks.anomaly.answer import class_score
from transom.tasks.answers.classes import Ranking
from transom.tasks.classify.calibration import threshold_for_recall
from transom.tasks.parts import ClassMapping
from transom.tasks.task import Task

ByClass = Mapping[str, float] | Sequence[str] | str | None  # {"bad": 0.2}, or "bad=0.2"
_SAVED = ".thresholds"  # marks a folder that `--save` wrote, and may write again


def _by_label(flag: str, given: ByClass, classes: Sequence[str]) -> dict[int, float]:
    if isinstance(given, Mapping):
        given = [f"{name}={value}" for name, value in given.items()]
    keys, shares = class_keys(classes), {}
    labels = {same_name(key): label for label, key in enumerate(keys)} | {key: label for label, key in enumerate(keys)}
    for item in [given] if isinstance(given, str) else given or ():
        name, _, text = (part.strip() for part in item.rpartition("="))
        try:
            share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            share = -1
        if not (name and 0 <= share <= 1):
            raise InputError(f"{flag} takes a class and a share, such as {keys[0]}=0.9 or {keys[0]}=90%, not {item!r}")
        if (label := labels.get(name, labels.get(same_name(name)))) is None:
            raise unknown("class", name, keys)
        shares[label] = share
    return shares


class Asked(NamedTuple):
    """A user's wishes, by the model's classes."""

    thresholds: dict[int, float]
    recalls: dict[int, float]

    @classmethod
    def of(cls, spec: ModelSpec, threshold: ByClass, recall: ByClass) -> "Asked":
        if spec.task not in ("classify", "anomaly"):
            raise InputError(
                f"--threshold and --recall are for classifiers and anomaly models, not for the task {spec.task}. "
                "Choose from `by_threshold`, and give that to `predict --threshold`"
            )
        asked = cls(_by_label("--threshold", threshold, spec.classes), _by_label("--recall", recall, spec.classes))
        if spec.task == "anomaly" and len(asked.thresholds) + len(asked.recalls) > 1:
            raise InputError("an anomaly model has one threshold, so give one --threshold or one --recall")
        if both := asked.thresholds.keys() & asked.recalls.keys():
            raise InputError(f"give {spec.classes[both.pop()]!r} either --threshold or --recall, not both")
        return asked

    def watching(self, task: Task) -> Task:
        """`task` with the thresholds. Those still to be fitted are 1 for now, so that their scores are listed."""
        return _with_thresholds(task, self.thresholds | dict.fromkeys(self.recalls, 1.0))

    def fitted(
        self, task: Task, mapping: ClassMapping, samples: Sequence[Sample], measures: Sequence[Ranking]
    ) -> tuple[Task, list[str]]:
        """`task` with the thresholds that give the recalls, and warnings."""
        truths, thresholds, warnings = np.array([mapping.label(sample) for sample in samples]), {}, []
        for label, recall in self.recalls.items():
            name, count = task.spec.classes[label], int((truths == label).sum())
            if not count:
                raise InputError(f"--recall needs images of {name!r} to score, and there are none; use --threshold")
            scores = np.array([each.score_of(label) for each in measures])
            thresholds[label] = threshold_for_recall(scores, truths == label, recall)
            warnings.append(f"The threshold of {name!r} was chosen on these images, so their scores are a little high.")
            if recall > count / (count + 1):
                warnings.append(
                    f"With {count} images of {name!r}, expect a recall of about {count / (count + 1):.0%} on new ones. "
                    "A higher one needs more images."
                )
        return _with_thresholds(task, thresholds), warnings


def _with_thresholds(task: Task, changed: Mapping[int, float]) -> Task:
    if task.name == "anomaly":
        shares = [class_score(share, label) for label, share in changed.items()]
        return Task(task.predictor.with_calibration(threshold=shares[0]).spec) if shares else task
    stored = task.spec.calibration.class_thresholds or [0.0] * len(task.spec.classes)
    thresholds = [changed.get(label, each) for label, each in enumerate(stored)]
    return Task(task.predictor.with_calibration(class_thresholds=thresholds if any(thresholds) else []).spec)


def save_with_thresholds(model: str | Path, spec: ModelSpec, folder: Path) -> None:
    """Write a copy of `model` that has `spec`."""
    weights = {name: tensor.clone() for name, tensor in open_network(model)[1].state_dict().items()}
    with lock_folder(folder, _SAVED):
        (folder / _SAVED).touch()
        write_folder(folder, spec, weights)


def check_destination(model: str | Path, folder: Path) -> None:
    """Refuse, before the long work, what `save_with_thresholds` would."""
    find_folder(model)  # an ONNX file has none
    if folder.exists() and not (folder / _SAVED).exists() and (folder.is_file() or any(folder.iterdir())):
        raise FileError(folder, "already holds other files; choose a new or empty folder for --save")
