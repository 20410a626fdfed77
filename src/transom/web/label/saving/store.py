"""LABELS: a data set that is whole after every write, and after a kill in the middle of any."""

import os
import re
import threading
from collections import Counter
from itertools import count
from pathlib import Path
from typing import NamedTuple

from transom.data.dataset import IGNORE, Instance, Sample, same_name
from transom.data.discover.names import SPLITS
from transom.data.listing import entries, stem_of, suffix_of, text_name
from transom.data.media.images import SUFFIXES, image_shape
from transom.errors import FileError, InputError
from transom.files import write_atomically
from transom.registry import listed
from transom.tasks.answers.palette import class_colour
from transom.tasks.parts import ClassMapping
from transom.web.label.saving.labels import Box, ImageLabel, Photo, checked_name, digest
from transom.web.label.saving.layouts import Palette, colour_codes, layout_for
from transom.web.label.saving.record import Event, Journal, ProjectRecord

_LONGEST_STEM = 120  # in bytes
_NAME_AND_ID = re.compile(r"(.*)-([0-9a-f]{16})")


class Versioned(NamedTuple):
    label: ImageLabel | None
    version: str | None  # of the label's file


class Conflict(Exception):
    """The label on disk is not the one that the writer last saw."""

    def __init__(self, stored: Versioned) -> None:
        self.stored = stored


class Labelled(NamedTuple):
    """A labelled image. Its `photo` is the copy in LABELS."""

    photo: Photo
    label_file: Path
    counts: Counter[str]
    boxes: list[Box]


class Snapshot(NamedTuple):
    """The labels at one moment, as a model takes them. `id_of` each sample is its image's."""

    revision: int
    lessons: int  # the last revision that changed the classes or a training label
    classes: list[str]
    mapping: ClassMapping
    splits: dict[str, list[Sample]]  # the oldest first


def _write_lastingly(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    if os.name == "posix":  # the new name must outlast a power cut too
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class Store:
    """The caller holds the folder against other processes."""

    def __init__(self, folder: Path, record: ProjectRecord) -> None:
        self.folder, self.record, self.kind = folder, record, listed(record.task).labels
        self.layout, self.journal, self.lock = layout_for(self.kind), Journal(folder), threading.RLock()
        self.revision = self.lessons = 0  # as in `Snapshot`
        self.changed = threading.Event()  # set by every change, for the model's thread
        record.write(folder)
        class_list = folder / self.layout.class_list
        self.classes: Palette = self.layout.read_classes(class_list) if class_list.exists() else {}
        found = {entry.photo.id: entry for split in SPLITS for entry in self._read_split(split)}
        order = [*(image for image in found if image not in self.journal.last), *self.journal.last]
        self.entries = {image: found[image] for image in order if image in found}  # the oldest first
        for old in list(record.renamed):  # a kill may have cut one short
            self._finish_renaming(old)
        for name in {name for entry in self.entries.values() for name in entry.counts} - self.classes.keys():
            self.add_class(name)  # another editor's

    def _read_split(self, split: str) -> list[Labelled]:
        images, labels = (self.folder / split / each for each in (self.layout.images, self.layout.labels))
        found = []
        for file in entries(images) if images.is_dir() else ():
            label_file = labels / (stem_of(file.name) + self.layout.suffix)
            if suffix_of(file.name) in SUFFIXES and label_file.exists():
                named = _NAME_AND_ID.fullmatch(stem := text_name(stem_of(file.name)))
                name, image = named.groups() if named else (stem, digest(Path(file).read_bytes()))
                photo = Photo(image, file.path, name + suffix_of(file.name), image_shape(file.path), split)
                label = self.layout.read(label_file, self.classes)
                found.append(Labelled(photo, label_file, label.counts(), label.boxes))
        return found

    def version(self, image: str) -> str | None:
        entry = self.entries.get(image)
        return digest(entry.label_file.read_bytes()) if entry and entry.label_file.exists() else None

    def read(self, image: str) -> Versioned:
        with self.lock:
            if not (version := self.version(image)):
                return Versioned(None, None)
            return Versioned(self.layout.read(self.entries[image].label_file, self.classes), version)

    def current_name(self, name: str) -> str:
        return self.record.renamed.get(name, name)

    def save(self, photo: Photo, label: ImageLabel, base: str | None, event: Event | None = None) -> str:
        """Write `label` over the version `base`, and give its own version. Sending it twice does no harm."""
        with self.lock:
            label.check(self.kind, photo.shape)
            label = label.renamed(self.current_name)
            if lacking := {*label.classes, *label.counts()} - self.classes.keys():
                raise InputError(f"there is no class {min(lacking)!r}; add it first")
            entry = self.entries.get(photo.id)
            if (version := self.version(photo.id)) != base:
                if entry and version == digest(self.layout.encode(label, entry.photo, self.classes)):
                    return version
                raise Conflict(self.read(photo.id))
            version = self._write(entry or self._take_in(self._placed(photo, label)), label)
            self.entries[photo.id] = self.entries.pop(photo.id)
            self.journal.add(photo.id, event or ("checked" if entry else "labelled"))
            return version

    def _placed(self, photo: Photo, label: ImageLabel) -> Photo:
        """`train` refuses a validation image of a class that it cannot learn, so such a one is held out as a test."""
        if self.kind == "classes" and photo.split == "val":
            trained = any(entry.photo.split == "train" for entry in self._having(label.classes[0]))
            return photo if trained else photo._replace(split="test")
        return photo

    def _take_in(self, photo: Photo) -> Labelled:
        """Copy the image, so that its label stays true whatever becomes of PHOTOS."""
        if digest(content := Sample(photo.file).content()) != photo.id:
            raise FileError(photo.name, "has changed since it was shown; skip it")
        name = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", Path(photo.name).stem).lstrip(".~")
        stem = f"{name.encode(errors='replace')[:_LONGEST_STEM].decode(errors='ignore')}-{photo.id}"
        stem, split = os.fsdecode(stem.encode()), self.folder / photo.split
        suffix = suffix_of(photo.name)  # a video's frame or a table's row has none, and readers go by the content
        copy = split / self.layout.images / (stem + (suffix if suffix in SUFFIXES else ".jpg"))
        _write_lastingly(copy, content)
        return Labelled(
            photo._replace(file=str(copy)), split / self.layout.labels / (stem + self.layout.suffix), Counter(), []
        )

    def _write(self, entry: Labelled, label: ImageLabel) -> str:
        _write_lastingly(entry.label_file, content := self.layout.encode(label, entry.photo, self.classes))
        self.entries[entry.photo.id] = entry._replace(counts=label.counts(), boxes=label.boxes)
        self._count_change(entry.photo.split)
        return digest(content)

    def _count_change(self, split: str) -> None:
        self.revision += 1
        if split == "train":
            self.lessons = self.revision
        self.changed.set()

    def remove(self, image: str, base: str | None, keep_image: bool) -> None:
        with self.lock:
            if (version := self.version(image)) is None:
                return
            if version != base:
                raise Conflict(self.read(image))
            self.entries[image].label_file.unlink()
            photo = self.entries.pop(image).photo
            self._count_change(photo.split)
            self.journal.add(image, "open")
            if not keep_image:
                Path(photo.file).unlink(missing_ok=True)

    def _list_classes(self, classes: Palette) -> None:
        _write_lastingly(self.folder / self.layout.class_list, self.layout.encode_classes(classes))
        self.classes = classes
        self._count_change("train")

    def _set_renamed(self, renamed: dict[str, str]) -> None:
        self.record.model_copy(update={"renamed": renamed}).write(self.folder)
        self.record.renamed = renamed

    def _listed_as(self, name: str) -> str | None:
        return next((each for each in self.classes if same_name(each) == same_name(name)), None)

    def add_class(self, text: str) -> str:
        """Its name, which is an existing class's where only letter case or spaces differ."""
        with self.lock:
            name = checked_name(text)
            if existing := self._listed_as(name):
                return existing
            if self.kind == "masks" and len(self.classes) >= IGNORE:
                raise InputError(f"masks can have at most {IGNORE} classes")
            self._set_renamed({old: new for old, new in self.record.renamed.items() if old != name})
            taken = set(self.classes.values())
            self._list_classes(self.classes | {name: next(c for c in map(class_colour, count()) if c not in taken)})
            return name

    def remove_class(self, name: str) -> None:
        with self.lock:
            if used := self._having(name):
                raise InputError(f"{len(used)} images have the class {name!r}; merge it into another instead")
            self._list_classes({each: colour for each, colour in self.classes.items() if each != name})

    def _having(self, name: str) -> list[Labelled]:
        return [entry for entry in self.entries.values() if name in entry.counts]

    def rename_class(self, old: str, text: str) -> dict[str, ImageLabel]:
        """Where the new name is another class's, the two are merged. Gives the labels that this merge changed."""
        with self.lock:
            if old not in self.classes:
                raise InputError(f"there is no class {old!r}")
            new = checked_name(text)
            into = self._listed_as(new)
            merging = into not in (None, old)
            if (new := str(into) if merging else new) == old:
                return {}
            changed = self._having(old) if merging else []
            before = {entry.photo.id: self.layout.read(entry.label_file, self.classes) for entry in changed}
            earlier = {name: new if now == old else now for name, now in self.record.renamed.items() if name != new}
            self._set_renamed(earlier | {old: new})
            self._finish_renaming(old)
            return before

    def _finish_renaming(self, old: str) -> None:
        """The record already holds the new name, so that a restart can go on from any step of this."""
        new, having = self.current_name(old), self._having(old)
        if old not in self.classes and not having:
            return
        if new not in self.classes:
            self._list_classes({new if name == old else name: colour for name, colour in self.classes.items()})
        for entry in having:
            self._write(entry, self.layout.read(entry.label_file, self.classes).renamed(self.current_name))
        if old in self.classes:
            self.remove_class(old)
            for entry in list(self.entries.values()) if self.kind == "masks" else ():  # ids follow the list again
                self._write(entry, self.layout.read(entry.label_file, self.classes))

    def snapshot(self) -> Snapshot:
        with self.lock:
            revisions, classes, found = (self.revision, self.lessons), self.classes, list(self.entries.values())
        index = {name: place for place, name in enumerate(classes)}
        splits: dict[str, list[Sample]] = {split: [] for split in SPLITS}
        for photo, label_file, counts, boxes in found:
            sample = Sample(photo.file, shape=photo.shape, image_id=photo.id)
            if self.kind == "masks":
                sample.mask, sample.pixels = str(label_file), tuple((index[name], n) for name, n in counts.items())
            elif self.kind == "boxes":
                sample.objects = [Instance(index[each.name], each.box, crowd=each.crowd) for each in boxes]
            elif self.kind == "tags":
                sample.tags = tuple(sorted(index[name] for name in counts))
            elif counts:
                sample.label = index[min(counts)]
            splits[photo.split].append(sample)
        codes = colour_codes(classes) if self.kind == "masks" else {}
        return Snapshot(*revisions, list(classes), ClassMapping(list(index.values()), codes, bool(codes)), splits)
