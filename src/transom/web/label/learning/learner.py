"""A frozen backbone's features, and heads that are fitted on them by the same code as the start of `train`."""

import copy
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.protocol import backbone_of
from transom.data.dataset import Sample
from transom.data.splits.memory import Memory
from transom.engine.training.start import pretrained_network
from transom.errors import InputError
from transom.fast import autocast, for_inference, resolve_precision
from transom.registry import LabelKind, listed
from transom.tasks.parts import ClassMapping
from transom.tasks.parts.fitting import Features, HeadFit
from transom.tasks.task import Task
from transom.web.label.learning.head import Head
from transom.web.label.learning.kept import KeptFeatures
from transom.web.label.learning.sight import Sight
from transom.web.label.saving.labels import WHOLE_IMAGE, digest, id_of
from transom.web.label.saving.store import Snapshot

FIT_SECONDS = 6.0  # so that a label that just misses one fit is in the next within 15 s
_ENOUGH_UPDATES, _IMAGES_TRIED = 150, 3  # of a detector
_MASKS_KEPT = 200


class Amounts(NamedTuple):
    """Numbers of images, which follow from how much one costs."""

    varied_first: int  # labelled before doubt counts, and before any is held out
    choices: int  # unlabelled, to choose from
    newest: int  # labels that every fit includes
    most_fitted: int
    most_scored: int
    folds: int  # in the search for mistakes


def amounts_for(kind: LabelKind) -> Amounts:
    return Amounts(20, 2000, 64, 5000, 1000, 5) if kind in WHOLE_IMAGE else Amounts(5, 200, 16, 64, 64, 2)


def _with_own_head(network: nn.Module) -> nn.Module:
    """A copy that shares the backbone's weights."""
    backbone = backbone_of(network)
    shared = set(backbone.parameters()) - set(backbone.get_classifier().parameters() if backbone is network else ())
    return copy.deepcopy(network, {id(each): each for each in shared})


def _updates(head: Head, usual: int) -> Iterator[float]:
    """How far a fit has come, by its steps or by this thread's time, whichever is further."""
    started = time.thread_time()
    for step in range(usual):
        if (done := max(step / usual, (time.thread_time() - started) / FIT_SECONDS)) >= 1:
            return
        head.updates += 1
        yield done


def _finds_objects(head: Head, samples: list[Sample]) -> bool:
    """On images unlike COCO's, the shipped head stays silent for its first few dozen updates."""
    found = sum(len(head.guess(sample)[0].boxes) for sample in samples)
    return 4 * found >= 3 * sum(not each.crowd for sample in samples for each in sample.objects)


def _pooled(features: Tensor) -> np.ndarray:
    """What a classifier reads (C,), or the last map (H, W, C) -> (C,)."""
    if features.ndim == 1:
        return features.numpy()
    return F.layer_norm(features.float(), features.shape[-1:]).mean((0, 1)).numpy()


class Learner:
    """Only one thread may fit heads."""

    def __init__(self, sight: Sight, device: torch.device, kept: KeptFeatures) -> None:
        self.sight, self._device, self._kept = sight, device, kept
        self._kind, self._precision = listed(sight.task).labels, resolve_precision("auto", device)
        self.vectors: dict[str, np.ndarray] = {}  # (C,) of each prepared image, to compare images by
        self.trained_on = set(Memory(**sight.start.spec.seen.model_dump()).trained["checksum"].tolist())
        self._masks: dict[tuple[object, ...], Tensor] = {}  # the least lately used first
        self._unfitted: dict[tuple[str, ...], nn.Module] = {}  # for the latest classes
        self._extractor = self._new_fit(["first", "second"], ClassMapping([0, 1], {}, False))[1]
        for_inference(self._extractor.network, self._precision)
        self.batch_size = self._extractor.batch_size
        files = [(file.stat().st_size, file.stat().st_mtime_ns) for file in sight.start.files().values()]
        self._key = digest(ascii((sight.start.lasting_name, files, self._kind, self._extractor.preprocessing)).encode())

    def _new_fit(self, classes: list[str], mapping: ClassMapping) -> tuple[Task, HeadFit[Any]]:
        (task, objective, recipe), start = self.sight.objective(classes, mapping), self.sight.start
        if (network := self._unfitted.get(tuple(classes))) is None:
            network = pretrained_network(task, recipe.options, start).to(self._device).eval()
            if start.why_a_new_head(task):
                objective.start_head(network)
            self._unfitted = {tuple(classes): network}
        fit = objective.head_fit(_with_own_head(network), recipe.training.lr * recipe.training.probe_lr_scale)
        if not fit:
            raise InputError(f"the head of {start.name} cannot be fitted on kept features; choose another --model")
        return task, fit

    def seeing(self, sight: Sight) -> "Learner":
        return Learner(sight, self._device, self._kept)

    def room(self) -> int:
        """How many unlabelled images' features may be kept. The other half of the room is for labelled ones."""
        return max(1, int(self._kept.limit / 2 / self._kept.largest))

    def prepare(self, samples: Sequence[Sample]) -> list[Features | InputError]:
        """Each one's features, or why it cannot be read. At most `batch_size` at a time."""
        found: list[Any] = [self._kept.get(f"{id_of(each)}-{self._key}") for each in samples]
        inputs, extractor = {}, self._extractor
        for at in (at for at, features in enumerate(found) if not features):
            try:
                inputs[at] = extractor.predictor.network_input(samples[at].image(extractor.preprocessing))
            except InputError as error:
                found[at] = error
        if inputs:
            with autocast(self._device, self._precision):
                batch = extractor.features(torch.stack(list(inputs.values())))
            for at, features in zip(inputs, batch, strict=True):
                found[at] = features[:1] if self._kind in WHOLE_IMAGE else features
                self._kept.put(f"{id_of(samples[at])}-{self._key}", found[at])
        for sample, features in zip(samples, found, strict=True):
            if isinstance(features, list) and id_of(sample) not in self.vectors:
                self.vectors[id_of(sample)] = _pooled(features[-1])
        return found

    def _features(self, sample: Sample) -> Features:
        (found,) = self.prepare([sample])
        if isinstance(found, InputError):
            raise found
        return found

    def spread(self, images: Sequence[str]) -> np.ndarray:
        """Their vectors (n, C) of length 1, less what all of them share."""
        vectors = np.stack([self.vectors[image] for image in images])
        vectors -= vectors.mean(0)
        return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)

    def given_head(self, labels: Snapshot) -> Head | None:
        """The starting model's own, if it knows every class."""
        start = self.sight.start
        own = start.spec.classes
        if not (start.is_earlier_round(self.sight.task) and labels.classes and set(labels.classes) <= set(own)):
            return None
        places = [own.index(name) for name in labels.classes]
        codes = {code: places[at] if at < len(places) else at for code, at in labels.mapping.mask_codes.items()}
        mapping = labels.mapping._replace(classes=places, mask_codes=codes)
        task, fit = self._new_fit(own, mapping)
        calibrated = Task(task.spec.model_copy(update={"calibration": start.spec.calibration}))
        return Head(calibrated, fit, mapping, self._features)

    def _target(self, fit: HeadFit[Any], sample: Sample, classes: list[str]) -> Any:
        """Reading every mask of a camera's size again would take longer than the fit."""
        if not sample.mask:
            return fit.target(sample)
        key = sample.mask, Path(sample.mask).stat().st_mtime_ns, sample.pixels, *classes
        self._masks[key] = self._masks.pop(key) if key in self._masks else fit.target(sample)
        if len(self._masks) > _MASKS_KEPT:
            del self._masks[next(iter(self._masks))]
        return self._masks[key]

    def fit(self, labels: Snapshot, samples: list[Sample], earlier: Head | None = None) -> Head | None:
        """One round on `samples`. It starts afresh, so that a label that was taken back leaves no trace.

        Only a detector needs more updates than a round holds, and so goes on from the `earlier` head.
        """
        taught, amounts = {label for sample in samples for label in sample.labels()}, amounts_for(self._kind)
        least_images = 2 if self._kind in WHOLE_IMAGE else 1
        if len(taught) < (2 if self._kind in ("classes", "masks") else 1) or len(samples) < least_images:
            return None
        if len(samples) > amounts.most_fitted:
            older, newest = samples[: -amounts.newest], samples[-amounts.newest :]
            # Ids are in no order, so this is a random share that hardly changes, and whose features stay kept.
            samples = sorted(older, key=id_of)[: amounts.most_fitted - amounts.newest] + newest
        task, fit = self._new_fit(labels.classes, labels.mapping)
        head = Head(task, fit, labels.mapping, self._features)
        if earlier and self._kind == "boxes":
            fit.network.load_state_dict(earlier.classless_weights(), strict=False)
            head.updates = earlier.updates
        for sample in samples:
            fit.keep(self._features(sample), self._target(fit, sample, labels.classes))
        usual, head.labels = fit.usual_steps(), len(samples)
        fit.fit(_updates(head, usual), self._precision)
        fit.kept.clear()
        if self._kind == "boxes" and head.updates < _ENOUGH_UPDATES:
            head.is_finished = head.updates >= usual and _finds_objects(head, samples[-_IMAGES_TRIED:])
        return head

    def fit_fully(self, labels: Snapshot, samples: list[Sample]) -> Generator[None, None, Head | None]:
        """It yields after each round."""
        head = None
        while (head := self.fit(labels, samples, head)) and not head.is_finished:
            yield
        yield
        return head
