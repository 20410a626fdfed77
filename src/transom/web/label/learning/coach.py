"""What the model does while a person labels. It always takes the step that they will need soonest."""

import math
from collections.abc import Callable, Iterable, Sized
from itertools import islice
from typing import Any

import numpy as np

from transom.console import log
from transom.data.dataset import Sample
from transom.errors import InputError
from transom.web.label.learning import assessing
from transom.web.label.learning.choosing import varied, varied_and_doubtful
from transom.web.label.learning.chores import Chore, Steps, Worker
from transom.web.label.learning.head import Head
from transom.web.label.learning.learner import Learner, amounts_for
from transom.web.label.offering.stock import Stock
from transom.web.label.saving.labels import WHOLE_IMAGE, Photo, id_of

_PLANNED = 10  # images at a time
_EXAMPLES = 8  # images, from which the model takes its scale
_READY_FIRST = 8  # unlabelled images that get their features before any fit
_LEAST_SCORED = 3
_FRAMES_A_STEP = 25


def _roughly(count: int, growth: float = 1.25) -> int:
    """A number that changes when `count` has grown by that factor."""
    return int(math.log(count + 1, growth))


class Coach:
    """Its results are replaced whole, so that requests can read them at any time."""

    learner: Learner  # once `has_started`

    def __init__(
        self, stock: Stock, make_learner: Callable[[list[Photo]], Learner], must_spare: Callable[[], bool]
    ) -> None:
        """While it `must_spare` the processor, it does only what the next images need."""
        self._must_spare = must_spare
        self.stock, self.store, self._make_learner = stock, stock.store, make_learner
        self.amounts, self.has_started = amounts_for(self.store.kind), False
        self.head: Head | None = None
        self.learnt = -1  # the last change of the training labels that `head` knows
        self.plan: list[str] = []  # the ids of the best images to label next
        self.score: dict[str, Any] | None = None
        self.trend: dict[str, Any] | None = None
        self.mistakes: dict[str, assessing.Mistake] | None = None
        self.error: str | None = None
        self._shown: list[Photo] = []
        self._reviews = 0  # how often one has been asked for
        self._all_prepared = False
        self._labels, self._videos = self.store.snapshot(), stock.photos.read_videos()
        self._learning: list[Callable[[], bool]] = [
            Chore(lambda: self._labels.lessons, self._suit_scale),
            self._prepare_urgent,
            Chore(lambda: (self.learner, self._labels.lessons, self._count(self._ready("train"))), self._fit),
            Chore(lambda: self.head if self.head and not self.head.is_finished else None, self._fit),
            Chore(lambda: (self.head, self._labels.revision, self._count(self.learner.vectors)), self._plan),
            Chore(lambda: (self.head, self._labels.revision, self._count(self._scored())), self._score),
            Chore(self._review_needs, self._review),
            Chore(self._trend_needs, self._measure_trend),
        ]
        start = Chore(lambda: bool(self._examples()) or None, self._start)
        chores = self._read_first_frames, start, self._learn, self._read_frames, self._prepare_more
        self.worker = Worker(chores, self.store.changed, self._note_error)

    def show(self, photo: Photo) -> None:
        """Its features come before all else."""
        self._shown = [photo]
        self.store.changed.set()

    @property
    def is_reviewing(self) -> bool:
        return bool(self._reviews) and self.mistakes is None

    def ask_for_review(self) -> None:
        """Look for likely mistakes, in the labels as they are now."""
        self._reviews, self.mistakes = self._reviews + 1, None
        self.store.changed.set()

    def ready(self) -> list[Photo]:
        """The unlabelled images that may train, and that have their features."""
        images = list(self.learner.vectors) if self.has_started else []
        photos = (self.stock.photo(image) for image in images if self.stock.is_open(image))
        return [photo for photo in photos if photo and photo.split == "train"]

    def _note_error(self, error: Exception) -> None:
        if self._labels.revision != self.store.revision:  # a label changed under the step, which is now due again
            return
        said = str(error) if isinstance(error, InputError | OSError) else repr(error)
        if said != self.error:
            log.warning("warning: the model cannot learn: %s", said)
        self.error = said

    def _read_frames(self) -> bool:
        return bool(list(islice(self._videos, _FRAMES_A_STEP)))

    def _read_first_frames(self) -> bool:
        return len(self.stock.photos.known) + self.stock.photos.unopened < _EXAMPLES and self._read_frames()

    def _examples(self) -> list[Photo]:
        """They stay the same from session to session."""
        return list(islice(self.stock.photos, _EXAMPLES)) or sorted(self.stock.labelled())[:_EXAMPLES]

    def _start(self) -> None:
        self.stock.compare(self._examples())
        self.learner = self._make_learner([each for each in self._examples() if each.id not in self.stock.faulty])
        self.has_started = True

    def _learn(self) -> bool:
        if self._labels.revision != self.store.revision:
            self._labels = self.store.snapshot()
        return self.has_started and any(chore() for chore in self._learning)

    def _suit_scale(self) -> None:
        sight = self.learner.sight.for_boxes(self._labels.classes, self._labels.splits["train"])
        if sight is not self.learner.sight:
            self.learner, self.head, self._all_prepared = self.learner.seeing(sight), None, False

    def _prepare(self, photos: Iterable[Photo]) -> bool:
        """Give one batch of those that lack their features those. False if none does."""
        learner, stock = self.learner, self.stock
        lacking = (each for each in photos if each.id not in learner.vectors and each.id not in stock.faulty)
        batch = list(islice(lacking, learner.batch_size))
        stock.compare(batch)
        usable = [
            each for each in batch if stock.is_open(each.id) or each.id in self.store.entries or each in self._shown
        ]
        for photo, found in zip(usable, learner.prepare([each.sample() for each in usable]), strict=True):
            if isinstance(found, InputError):
                stock.leave_out(photo, found)
        return bool(batch)

    def _choices(self, count: int) -> Iterable[Photo]:
        may_train = (photo for photo in self.stock.unlabelled() if photo.split == "train")
        return islice(may_train, min(count, self.learner.room()))

    def _prepare_urgent(self) -> bool:
        """The image on screen, the newest labels, and a few images to go on with."""
        newest = self.stock.labelled()[-self.amounts.newest :]
        return self._prepare([*self._shown, *newest]) or self._prepare(self._choices(_READY_FIRST))

    def _prepare_more(self) -> bool:
        if not self.has_started or self._must_spare():
            return False
        if self._prepare(self.stock.labelled()) or self._prepare(self._choices(self.amounts.choices)):
            return True
        was_prepared, self._all_prepared = self._all_prepared, True
        return not was_prepared

    def _count(self, images: Sized) -> int:
        """While features are being made, work on all the images is not done again for every one."""
        return len(images) if self._all_prepared else -_roughly(len(images))

    def _ready(self, *splits: str) -> list[Sample]:
        return [each for split in splits for each in self._labels.splits[split] if id_of(each) in self.learner.vectors]

    def _unseen(self, samples: list[Sample]) -> list[Sample]:
        """Those that the starting model was not trained on."""
        return [each for each in samples if self.stock.checksum(id_of(each)) not in self.learner.trained_on]

    def _fit(self) -> None:
        """A trained model's own head stays until there are enough new labels to teach it something."""
        labels, samples = self._labels, self._ready("train")
        given = self.learner.given_head(labels) if len(self._unseen(samples)) < self.amounts.varied_first else None
        self.head = given or self.learner.fit(labels, samples, self.head)
        self.learnt, self.error = labels.lessons, None

    def _plan(self) -> None:
        photos, trained = self.ready(), self._ready("train")
        if not photos:
            return
        both = self.learner.spread([*(each.id for each in photos), *(id_of(each) for each in trained)])
        vectors, labelled = np.split(both, [len(photos)])
        if self.head is None or len(trained) < self.amounts.varied_first:
            rows = varied(vectors, labelled, _PLANNED)
        elif self.store.kind in WHOLE_IMAGE:
            doubts = self.head.doubts([each.sample() for each in photos])
            rows = varied_and_doubtful(vectors, labelled, doubts, _PLANNED)
        else:  # a guess is dear, so only a varied few are asked about
            rows = varied(vectors, labelled, _PLANNED)
            doubts = self.head.doubts([photos[row].sample() for row in rows])
            rows = [rows[at] for at in np.argsort(-doubts, kind="stable")]
        self.plan = [photos[row].id for row in rows]

    def _scored(self) -> list[Sample]:
        samples = self._unseen(self._ready("test", "val"))[-self.amounts.most_scored :]
        return samples if len(samples) >= _LEAST_SCORED and any(each.labels() for each in samples) else []

    def _score(self) -> Steps:
        head, samples = self.head, self._scored()
        self.score = (yield from assessing.score(head, samples)) if head and samples else None

    def _trend_needs(self) -> object:
        if not (self.head and self.head.labels and self._scored() and self._all_prepared):
            return None
        return self.learner, self._labels.classes, _roughly(len(self._ready("train", "val", "test")), 1.1)

    def _measure_trend(self) -> Steps:
        """The model is set against one that had only the first half of the labels."""
        head, samples, trained = self.head, self._scored(), self._ready("train")
        earlier = yield from self.learner.fit_fully(self._labels, trained[: len(trained) // 2])
        comparable = head and earlier and earlier.labels < head.labels
        self.trend = (yield from assessing.trend(earlier, head, samples)) if head and earlier and comparable else None

    def _review_needs(self) -> object:
        """A large set is reviewed as soon as a part of it has features, and again whenever that part has doubled."""
        ready, labelled = len(self._ready("train", "val", "test")), len(self.store.entries)
        if not self._reviews or (ready < min(labelled, self.amounts.most_scored) and not self._all_prepared):
            return None
        return self._reviews, self._all_prepared or _roughly(ready, 2)

    def _review(self) -> Steps:
        samples = self._ready("train", "val", "test")
        self.mistakes = yield from assessing.likely_mistakes(self.learner, self._labels, samples, self.amounts.folds)
