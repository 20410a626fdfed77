"""What the page is shown: the next image, its guess, like images, and the state of the work."""

from collections import Counter
from collections.abc import Collection
from typing import Any, Literal

from transom.errors import InputError
from transom.web.label.learning.assessing import Mistake
from transom.web.label.learning.choosing import most_alike
from transom.web.label.learning.coach import Coach
from transom.web.label.offering.photos import HELD_OUT_SHARE
from transom.web.label.saving.labels import ImageLabel, Photo

Order = Literal["chosen", "random", "review"]
_GRID, _FAULTS_NAMED = 24, 20
_LOOKED_THROUGH = 200  # images of the other split, before one of those will do


class Desk:
    def __init__(self, coach: Coach) -> None:
        self.coach, self.stock, self.store = coach, coach.stock, coach.store

    def _wants_held_out(self) -> bool:
        """Once the model has a start, every second image is held out until they have their share."""
        trains = [photo.split == "train" for photo in self.stock.labelled()]
        has_start = sum(trains) >= self.coach.amounts.varied_first
        return has_start and trains[-1] and trains.count(False) < HELD_OUT_SHARE * len(trains)

    def next_photo(self, order: Order, avoid: Collection[str] = ()) -> Photo | None:
        if order == "review":
            images = [] if self.is_waiting(order) else self._to_review()
            return next((self.stock.photo(image) for image in images if image not in avoid), None)
        held_out = self._wants_held_out()
        # The held-out images must be a fair sample, so no model has a say in them.
        for image in self.coach.plan if order == "chosen" and not held_out else ():
            if image not in avoid and self.stock.is_open(image):
                return self.stock.photo(image)
        return self._at_random(held_out, avoid)

    def _at_random(self, held_out: bool, avoid: Collection[str]) -> Photo | None:
        others: list[Photo] = []
        for photo in (each for each in self.stock.unlabelled() if each.id not in avoid):
            if (photo.split != "train") != held_out and len(others) < _LOOKED_THROUGH:
                others.append(photo)
            elif self._is_new(photo):
                return self.stock.photo(photo.id)
        return next((self.stock.photo(photo.id) for photo in others if self._is_new(photo)), None)

    def _is_new(self, photo: Photo) -> bool:
        self.stock.compare([photo])
        return self.stock.is_open(photo.id)

    def _mistake(self, image: str) -> Mistake | None:
        """Unless someone has checked its label since."""
        return None if self.store.journal.last.get(image) == "checked" else (self.coach.mistakes or {}).get(image)

    def _to_review(self) -> list[str]:
        """Likely mistakes, the likeliest first, and then the rest of an opened set."""
        places = {}
        for photo in self.stock.labelled():
            doubt, reasons, _ = self._mistake(photo.id) or (0, [], None)
            if reasons or self.store.journal.last.get(photo.id) == "imported":
                places[photo.id] = not reasons, -doubt
        return sorted(places, key=places.__getitem__)

    def is_waiting(self, order: Order) -> bool:
        """Whether images that are not there yet will come."""
        if order == "review":
            return self.coach.is_reviewing and not self.coach.error
        return self.stock.photos.reading_videos

    def _guess(self, photo: Photo) -> tuple[ImageLabel | None, float | None]:
        """A held-out image has none while it is labelled, since a guess sways whoever sees it."""
        mistake = self._mistake(photo.id)
        head = mistake.judge if mistake and mistake.reasons else self.coach.head if photo.split == "train" else None
        if not head or photo.id not in self.coach.learner.vectors:
            return None, None
        try:
            label, score = head.guess(photo.sample())
        except InputError:  # its features were dropped, and its file has gone
            return None, None
        label = label.renamed(self.store.current_name)
        return (None, None) if label.counts().keys() - self.store.classes.keys() else (label, score)

    def describe(self, photo: Photo) -> dict[str, Any]:
        self.coach.show(photo)
        (guess, score), mistake = self._guess(photo), self._mistake(photo.id)
        about = {"id": photo.id, "name": photo.name, "height": photo.shape[0], "width": photo.shape[1]}
        about |= {"held_out": photo.split != "train", "reasons": mistake.reasons if mistake else []}
        return about | self.store.read(photo.id)._asdict() | {"guess": guess, "guess_score": score}

    def alike(self, photo: Photo) -> list[dict[str, Any]]:
        """Unlabelled images that look like `photo`, the likest first, each with the class that is guessed for it."""
        others = [each for each in self.coach.ready() if each.id != photo.id]
        if not others or photo.id not in self.coach.learner.vectors:
            return []
        vectors = self.coach.learner.spread([photo.id, *(each.id for each in others)])
        found = [others[row] for row in most_alike(vectors[1:], vectors[0], _GRID - 1)]
        return [{"id": each.id, "name": each.name, "guess": self._guess(each)[0]} for each in found]

    def offer_again(self) -> None:
        """Bring back the skipped images, or if there are none the near copies."""
        skipped = self.store.journal.having("skipped")
        for image in skipped:
            self.store.journal.add(image, "open")
        self.stock.offers_copies |= not skipped

    def status(self) -> dict[str, Any]:
        coach, stock, photos = self.coach, self.stock, self.stock.photos
        with self.store.lock:
            entries, classes = list(self.store.entries.values()), self.store.classes
        images = Counter(name for entry in entries for name in entry.counts)
        # Photos that are not open yet may be those that were labelled in an earlier session.
        unmet = sum(entry.photo.id not in photos.known for entry in entries)
        return {
            "classes": [{"name": name, "colour": colour, "images": images[name]} for name, colour in classes.items()],
            "renamed": self.store.record.renamed,
            "labelled": len(entries),
            "held_out": sum(entry.photo.split != "train" for entry in entries),
            "left": sum(map(stock.is_open, list(photos.known))) + max(0, photos.unopened - unmet),
            "skipped": len(self.store.journal.having("skipped")),
            "near_copies": 0 if stock.offers_copies else len(stock.near_copies),
            "to_review": len(self._to_review()),
            "unreadable": {"count": len(photos.unreadable), "first": photos.unreadable[:_FAULTS_NAMED]},
            "model": {
                "learnt": coach.learnt,
                "behind": coach.learnt < self.store.lessons,
                "labels": coach.head.labels if coach.head else None,
                "updates": coach.head.updates if coach.head else 0,
                "prepared": len(coach.learner.vectors) if coach.has_started else 0,
                "idle": coach.worker.idle,
                "error": coach.error,
            },
            "scored_from": coach.amounts.varied_first,
            "score": coach.score,
            "trend": coach.trend if coach.score else None,
        }
