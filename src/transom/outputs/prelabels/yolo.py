"""A text file of boxes or polygons for each image, in the folder's own layout or else in Ultralytics'."""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import yaml

from transom.data.dataset import Instance, same_name
from transom.data.discover.names import split_name
from transom.data.formats.objects.yolo_names import configured_names
from transom.data.labels.class_lists import NAME_LISTS, read_names
from transom.data.labels.origin import AWAITED
from transom.data.labels.seals import YOLO_LISTS, sealed_rows
from transom.data.listing import disk_name, entries, walk
from transom.errors import FileError
from transom.files import read_yaml
from transom.outputs.base import Answer, Destination
from transom.outputs.folder import OutputFolder
from transom.outputs.prelabels.base import LabelWriter, check_lacks_none, lacks_classes, not_among, to_correct
from transom.outputs.prelabels.found import IMAGES, FoundLabels
from transom.outputs.prelabels.outlines import polygon
from transom.tasks.answers.base import Form, is_background

_CONFIG = "data.yaml"
_LABELS = "labels"
_VALIDATION_SHARE = 5  # one image in so many
_NOTE = b"# The two lists are for Ultralytics. transom reads all of images/, and makes its own split.\n"

Names = dict[int, str]


def _row(label: int, finding: Instance, size: tuple[int, int]) -> str:
    if finding.outline:
        points = polygon(finding)
    else:
        low, high = np.reshape(finding.box, (2, 2))
        points = np.array([(low + high) / 2, high - low])
    return " ".join([str(label), *(f"{value:.8f}" for value in (points / size).ravel())]) + "\n"


def _mirrored(folder: PurePosixPath) -> PurePosixPath:
    """The folder in `labels` for one in `images`. Elsewhere, labels lie beside their images."""
    parts = list(folder.parts)
    if places := [index for index, part in enumerate(parts) if part.lower() == IMAGES]:
        parts[places[-1]] = _LABELS
    return PurePosixPath(*parts)


class Yolo(LabelWriter):
    forms = ("boxes", "masks")
    read_as = "YOLO"
    folder_files = (_CONFIG, *YOLO_LISTS)

    def __init__(self, folder: OutputFolder, classes: Sequence[str], found: FoundLabels) -> None:
        super().__init__(folder, classes, found)
        self._label_folders = {  # by the images' folder
            PurePosixPath(image).parent: PurePosixPath(label).parent
            for image, sample in found.samples.items()
            if (label := found.path_of(sample.label_file or "/")) and label.endswith(".txt")
        }
        self._settings: dict[Path, dict[str, Any]] = {}
        self._lists = self._class_lists()
        self._names = self._numbering()
        ids = {same_name(name): id for id, name in self._names.items()}
        is_models_own = list(self._names.items()) == list(enumerate(classes))  # a list may repeat a name
        self._ids = [id if is_models_own else ids.get(same_name(name)) for id, name in enumerate(classes)]

    def _class_lists(self) -> dict[Path, Names]:
        """The files that number the classes, at or above any of the labels."""
        inner = [PurePosixPath(IMAGES), PurePosixPath(_LABELS), *self._label_folders, *self._label_folders.values()]
        folders = {self.folder.path / each for folder in inner for each in (folder, *folder.parents)}
        lists: dict[Path, Names] = {}
        for path in (Path(entry.path) for folder in sorted(folders) if folder.is_dir() for entry in entries(folder)):
            if path.name.lower() in NAME_LISTS and not self.folder.own.wrote(path):
                lists[path] = dict(enumerate(read_names(str(path))))
            elif path.suffix.lower() in (".yaml", ".yml"):
                settings = read_yaml(path)
                if isinstance(settings, dict) and (names := configured_names(str(path), settings).by_number):
                    lists[path], self._settings[path] = names, settings
                elif path == self.folder.path / _CONFIG:
                    raise lacks_classes(path, self.classes)
        return lists

    def _numbering(self) -> Names:
        """The folder's own, which grows by the model's other classes only where nobody else has made it."""
        if not self._lists:
            data = self.found.data
            if data and self.found.people and self._label_folders:
                if all(name.isdecimal() or is_background(name) for name in self.classes):
                    return {int(name): name for name in self.classes if name.isdecimal()}
                cause = "its YOLO labels have only numbers for classes; name them in a classes.txt there, one a line"
                raise FileError(self.folder.path, cause)
            return dict(enumerate(self.classes))
        first, names = max(self._lists.items(), key=lambda pair: len(pair[1]))
        for path, own in self._lists.items():
            if any(same_name(names.get(id, "")) != same_name(name) for id, name in own.items()):
                raise FileError(path, f"numbers the classes otherwise than {first}; choose another --out")
            if not self.folder.own.wrote(path):
                check_lacks_none(path, not_among(list(own.values()), self.classes))
        if not all(map(self.folder.own.wrote, self._lists)):
            return names
        return names | dict(enumerate(not_among(list(names.values()), self.classes), max(names) + 1))

    def _label_folder(self, images: PurePosixPath) -> PurePosixPath:
        if images in self._label_folders:
            return self._label_folders[images]
        all_beside = bool(self._label_folders) and all(own == labels for own, labels in self._label_folders.items())
        return images if all_beside else _mirrored(images)

    def label_file(self, image: str) -> str:
        path = PurePosixPath(image)
        return (self._label_folder(path.parent) / f"{path.stem}.txt").as_posix()

    def _split_folders(self) -> dict[str, str]:
        """Those of `images` that are named as splits, if `train` is one of them."""
        top = self.folder.path / IMAGES
        names = [entry.name for entry in entries(top) if entry.is_dir()] if top.is_dir() else []
        found = {split: f"{IMAGES}/{name}" for name in names if (split := split_name(name))}
        return found if "train" in found else {}

    def folder_for(self, converted: bytes) -> str:
        if self.found.training_images:
            return self.found.images_folder
        for path, settings in self._settings.items():
            train = settings.get("train")
            inner = isinstance(train, str) and self.found.path_of(path.parent / disk_name(train))
            if inner and not PurePosixPath(inner).suffix:
                return inner
        return self._split_folders().get("train", IMAGES)

    def start(self, form: Form) -> None:
        """A folder that has YOLO labels or settings of its own needs none of ours."""
        path = self.folder.path / _CONFIG
        self._has_lists = False
        if not self.folder.own.wrote(path) and (self._settings or (self.found.people and self._label_folders)):
            return
        splits = self._split_folders()
        self._has_lists = len(splits) < 2
        lists = dict(zip(("train", "val"), YOLO_LISTS, strict=True))
        paths = lists if self._has_lists else {"val": splits["train"]} | splits
        content = yaml.safe_dump(paths | {"names": self._names}, encoding="utf-8", allow_unicode=True, sort_keys=False)
        self.folder.own.write(path, _NOTE + content if self._has_lists else content)

    def convert(self, result: Answer) -> bytes:
        size = result["width"], result["height"]
        rows = []
        for each in to_correct(result.prediction, self.classes):
            if (id := self._ids[each.label]) is None:
                raise lacks_classes(next(iter(self._lists), self.folder.path), [self.classes[each.label]])
            rows.append(_row(id, each, size))
        return sealed_rows("".join(rows)).encode()

    def write(self, result: Answer, converted: bytes, destination: Destination) -> None:
        self.folder.own.write(self.folder.path / self.label_file(destination.image), converted)

    def close(self) -> None:
        """Each image's name decides its list, so it stays there as the folder grows."""
        top = self.folder.path / IMAGES
        if not (self._has_lists and top.is_dir()):
            return
        images = [str(self.found.path_of(file)) for file in walk(top)]
        checksums = {
            image: zlib.crc32(os.fsencode(image)) for image in images if image not in self.folder.record[AWAITED]
        }
        val = [image for image, checksum in checksums.items() if checksum % _VALIDATION_SHARE == 0]
        if len(val) in (0, len(checksums)):
            val = list(checksums)[1:2]
        for name, listed in zip(YOLO_LISTS, (sorted(checksums.keys() - val), val), strict=True):
            path = self.folder.path / name
            if self.folder.own.wrote(path) or not path.exists():
                self.folder.own.write(path, b"".join(os.fsencode(f"./{image}\n") for image in listed))
