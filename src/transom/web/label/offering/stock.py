"""The images that are in play: labelled or not, and which are copies."""

import threading
from collections.abc import Iterator, Sequence

import numpy as np

from transom.data.media.scan import identities_of
from transom.data.splits.copies import Copies, components
from transom.data.splits.identity import IDENTITY
from transom.errors import InputError
from transom.web.label.offering.photos import PhotoFolder
from transom.web.label.saving.labels import Photo
from transom.web.label.saving.store import Store


class Stock:
    def __init__(self, store: Store, photos: PhotoFolder) -> None:
        self.store, self.photos = store, photos
        self.near_copies: dict[str, str] = {}  # an unlabelled image -> the one that stands for it
        self.offers_copies = False
        self.faulty: set[str] = set()
        self._compared: dict[str, tuple[Photo, np.ndarray]] = {}  # each with its identity
        self._links: set[tuple[int, int]] = set()  # between places in `_compared`
        self._lock = threading.Lock()

    def photo(self, image: str) -> Photo | None:
        if entry := self.store.entries.get(image):
            return entry.photo
        if not (photo := self.photos.known.get(image)):
            return None
        original = self.near_copies.get(image)
        if original and (entry := self.store.entries.get(original)):  # copies stay on one side
            return photo._replace(split=entry.photo.split)
        return photo._replace(split=self._compared[original][0].split) if original else photo

    def labelled(self) -> list[Photo]:
        """The oldest first."""
        with self.store.lock:
            return [entry.photo for entry in self.store.entries.values()]

    def is_open(self, image: str) -> bool:
        """Whether it still waits for a label."""
        left_out = image in self.faulty or (image in self.near_copies and not self.offers_copies)
        return not (left_out or image in self.store.entries or self.store.journal.last.get(image) == "skipped")

    def unlabelled(self) -> Iterator[Photo]:
        """In random order. Further files are opened as they are needed."""
        for each in self.photos:
            if self.is_open(each.id) and (photo := self.photo(each.id)):
                yield photo

    def leave_out(self, photo: Photo, error: InputError) -> None:
        if photo.id not in self.faulty:
            self.faulty.add(photo.id)
            self.photos.report(photo.name, error)

    def checksum(self, image: str) -> int:
        """What a model remembers a compared image by."""
        return int(self._compared[image][1]["checksum"])

    def compare(self, photos: Sequence[Photo]) -> None:
        """Find their near copies among the images compared so far. Of each group, only one image is offered."""
        with self._lock:
            earlier = len(self._compared)
            for photo in photos:
                if photo.id not in self._compared and photo.id not in self.faulty:
                    self._look_at(self.photos.known.get(photo.id, photo))
            if len(self._compared) > earlier:
                self._link(earlier)

    def _look_at(self, photo: Photo) -> None:
        try:
            self._compared[photo.id] = photo, identities_of([photo.sample()])[0]
        except InputError as error:
            self.leave_out(photo, error)

    def _link(self, first_new: int) -> None:
        photos, identities = zip(*self._compared.values(), strict=True)
        copies = Copies([photo.sample() for photo in photos], np.array(list(identities), IDENTITY))
        copies.search(np.arange(len(photos)) >= first_new)
        self._links.update(copies.same + copies.named + copies.alike)
        groups = dict(zip(self._compared, components(len(photos), list(self._links)).tolist(), strict=True))
        labelled, firsts = self.store.entries, dict[int, str]()
        for image in sorted(groups, key=lambda image: image not in labelled):
            firsts.setdefault(groups[image], image)
        others = (image for image, group in groups.items() if firsts[group] != image and image not in labelled)
        self.near_copies = {image: firsts[groups[image]] for image in others}
