"""What has become of a folder's earlier pre-labels, and how the record learns of new ones."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path

from transom.data.labels.origin import AWAITED, CONFIRMED, GUESSES, SORTED, Version
from transom.files import file_digest
from transom.outputs.folder import OutputFolder
from transom.outputs.prelabels.base import LabelWriter
from transom.outputs.prelabels.found import FoundLabels
from transom.record import BARE_COPIES, BEGUN, Record

_WRITTEN = "pre-labels"  # in the record, by image: the photo that it came from, and the formats that were finished


class History:
    """Images are paths from the folder. Call it only while the folder is held."""

    def __init__(self, folder: OutputFolder, found: FoundLabels, writers: Mapping[str, LabelWriter]) -> None:
        self._folder, self._found, self._writers, self._record = folder, found, writers, folder.record
        self._guessing = [GUESSES + name for name, writer in writers.items() if writer.holds_guesses]
        self._unsettled: list[tuple[str, Version]] = []  # guesses that a shared file is still to receive
        self._class_record = cache(Record)

    def label_files(self, image: str) -> dict[str, str]:
        return {name: file for name, writer in self._writers.items() if (file := writer.label_file(image))}

    def _home(self, image: str) -> tuple[Record, str]:
        """The record for its guess, and its key there. A class folder has its own, since people move those about."""
        folder, _, name = image.rpartition("/")
        if self._found.sorts_images and folder:
            return self._class_record(self._folder.path / folder), name
        return self._record, image

    def _set_formats(self, image: str, formats: set[str]) -> None:
        self._record.set(_WRITTEN, image, self._record[_WRITTEN][image] | {"formats": sorted(formats)})

    def _adopt_bare_copies(self) -> None:
        """Each of them was labelled in each of the folder's formats."""
        own, top = self._folder.own, self._folder.path
        formats = [name for name, writer in self._writers.items() if own.wrote(top / writer.folder_files[0])]
        for image in self._found.images:
            if image not in self._record[_WRITTEN] and own.wrote(top / image):
                digest = file_digest(top / image)
                self._record.set(_WRITTEN, image, {"photo": digest, "copy": digest, "formats": formats})

    def catch_up(self) -> None:
        """Whoever removes all of `images`, a folder of labels or a shared file means to have it made again."""
        if self._found.sorts_images:
            return
        if BARE_COPIES in self._record[BEGUN]:
            self._adopt_bare_copies()
        exists = cache(lambda name: (self._folder.path / name).exists())
        for image, entry in list(self._record[_WRITTEN].items()):
            if "/" in image and not exists(image.partition("/")[0]):
                self._record.set(_WRITTEN, image, None)
                continue
            places = {name: file.rpartition("/")[0] for name, file in self.label_files(image).items()}
            places |= {name: writer.shared_file for name, writer in self._writers.items() if writer.shared_file}
            self._set_formats(image, {name for name in entry["formats"] if exists(places.get(name, ""))})

    @cached_property
    def images_by_photo(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for image, entry in self._record[_WRITTEN].items():
            found[entry["photo"]].append(image)
        return dict(found)

    def finished(self, image: str, photo: str | None) -> set[str]:
        """The formats in which this photo's labels were written before."""
        entry = self._record[_WRITTEN].get(image)
        is_there = entry and (entry["photo"] == photo or entry["copy"] == file_digest(self._folder.path / image))
        return set(entry["formats"]) if entry and is_there else set()

    def touched(self, image: str, photo: str | None) -> Path | None:
        """A file that shows that a person has made, changed, confirmed or deleted this image's labels."""
        path, own, finished = self._folder.path / image, self._folder.own, self.finished(image, photo)
        for name, file in self.label_files(image).items():
            label = self._folder.path / file
            if (name in finished or os.path.lexists(label)) and not own.wrote(label):
                return label
        record, key = self._home(image)
        if image in self._found.people or key in record[CONFIRMED]:
            return path
        if not path.exists():
            return path if finished else None
        return path if self._found.sorts_images and not own.wrote(path) else None

    @cached_property
    def is_being_corrected(self) -> bool:
        """Then a pre-label that is unchanged may have been checked."""
        written = list(self._record[_WRITTEN].items())
        return any(entry["formats"] and self.touched(image, entry["photo"]) for image, entry in written)

    def await_inputs(self) -> None:
        """Note the images that a stopped run must not leave to be read as empty."""
        for image in self._found.images if "yolo" in self._writers else ():
            is_bare = not os.path.lexists(self._folder.path / self.label_files(image)["yolo"])
            is_input = is_bare and os.path.realpath(self._folder.path / image) in self._folder.inputs
            if is_input and "yolo" not in self._record[_WRITTEN].get(image, {}).get("formats", ()):
                self._record.set(AWAITED, image, True)

    def take_back(self, image: str) -> None:
        """Forget a run that wrote only `image`."""
        self._record.set(_WRITTEN, image, None)
        for waiting in list(self._record[AWAITED]):
            self._record.set(AWAITED, waiting, None)

    @contextmanager
    def writing(self, image: str, was: str, photo: str | None, guess: Version) -> Iterator[None]:
        """Around the writing of an image's files. Both its old guess and its new one are known meanwhile."""
        finished = self.finished(image, photo) if (self._folder.path / image).exists() else set()
        guess = guess | {SORTED: True} if self._found.sorts_images else guess
        record, key = self._home(image)
        if was != image:
            self._record.set(_WRITTEN, was, None)
        self._record.set(_WRITTEN, image, {"photo": photo, "copy": guess["photo"], "formats": sorted(finished)})
        for kind in self._guessing:
            earlier = [view for view in record[kind].get(key, guess)["views"] if view not in guess["views"]]
            record.set(kind, key, guess | {"views": earlier + guess["views"]})
        yield
        if was != image:
            left, left_key = self._home(was)
            left.set(self._guessing[0], left_key, None)
        self._record.set(AWAITED, image, None)
        self._settle(image, guess, shared=False)
        if any(writer.shared_file for writer in self._writers.values()):
            self._unsettled.append((image, guess))

    def _settle(self, image: str, guess: Version, shared: bool) -> None:
        record, key = self._home(image)
        formats = {name for name, writer in self._writers.items() if bool(writer.shared_file) == shared}
        for kind in {GUESSES + name for name in formats}.intersection(self._guessing):
            record.set(kind, key, guess)
        self._set_formats(image, formats.union(self._record[_WRITTEN][image]["formats"]))

    def settle_shared(self) -> None:
        """Call it once the shared files are written."""
        for image, guess in self._unsettled:
            self._settle(image, guess, shared=True)
