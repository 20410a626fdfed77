"""Which names YOLO's class numbers have. Each batch of label files may bring a list of its own."""

import os
import re
from collections.abc import Collection
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from transom.data.discover.claims import parsing
from transom.data.discover.names import some, without_splits
from transom.data.discover.survey import Survey, head
from transom.data.labels.assemble import class_name
from transom.data.labels.class_lists import NAME_LISTS, read_names
from transom.data.labels.seals import YOLO_LISTS
from transom.data.listing import folder_of, stem_of
from transom.errors import FileError
from transom.files import read_yaml

MOST_CLASSES = 100_000

Settings = dict[str, Any]


class Names(NamedTuple):
    file: str
    by_number: dict[int, str]
    keypoints: bool = False

    def contradict(self, other: "Names") -> bool:
        """Whether they number one name differently. Another name for the same number is only a renaming."""
        numbers = {name: number for number, name in other.by_number.items()}
        return any(numbers.get(name, number) != number for number, name in self.by_number.items())


def find_configs(survey: Survey, files: list[str]) -> dict[str, Settings]:
    """`data.yaml` first."""
    found = {}
    yamls = (file for file in files if file.lower().endswith((".yaml", ".yml")))
    for file in sorted(yamls, key=lambda file: stem_of(file).lower() != "data"):
        if re.search(r"\b(names|nc)['\"]?\s*:", head(file)) or file in survey.given_labels:
            settings = read_yaml(Path(file))
            if isinstance(settings, dict) and ("names" in settings or settings.keys() >= {"nc", "train"}):
                if (settings.get("train"), settings.get("val")) == YOLO_LISTS:  # they are only for Ultralytics
                    settings = settings | {"train": "images", "val": None}
                found[file] = settings
    return found


def configured_names(config: str, settings: Settings) -> Names:
    with parsing(config, "YOLO"):
        names, count = settings.get("names"), settings.get("nc") or ""
        if not names:
            names = list(map(str, range(min(int(count), MOST_CLASSES)))) if count.isdecimal() else []
        names = dict(enumerate(names)) if isinstance(names, list) else names
        if not isinstance(names, dict) or not all(str(key).isdecimal() for key in names):
            raise FileError(config, "`names` must be a list of class names, or map each number to one")
        by_number = dict(sorted((int(key), class_name(name, config)) for key, name in names.items()))
    return Names(config, by_number, "kpt_shape" in settings)


class NameFinder:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.nearest = cache(self._nearest)

    @cached_property
    def _configs(self) -> dict[str, Settings]:
        return find_configs(self.survey, self.survey.tree.seen())

    def _nearest(self, folder: str) -> Names | None:
        """The list or the `data.yaml` in `folder`, or in the closest folder above it."""
        config = next((file for file in self._configs if folder_of(file) == folder), None)
        configured = configured_names(config, self._configs[config]) if config else None
        if configured and configured.by_number:
            return configured
        if listed := self.survey.tree.child(folder, *NAME_LISTS):
            return Names(listed, dict(enumerate(read_names(listed))))
        return configured or (self.nearest(folder_of(folder)) if self.survey.tree.holds(folder) else None)

    def own(self, label: str, image: str) -> Names | None:
        """Those that lie closest to a label file or to its image."""
        found = filter(None, (self.nearest(folder_of(label)), self.nearest(folder_of(image))))
        return max(found, key=lambda names: len(folder_of(names.file)), default=None)

    def under_config(self, config: Names, labels: dict[str, str]) -> dict[str, Names]:
        """By folder of label files. A batch's own list counts where it disagrees: its labels were written by that."""
        own = {folder_of(label): self.own(label, image) for image, label in _one_a_folder(labels).items()}
        inner = {
            folder: names
            for folder, names in own.items()
            if names and names.by_number and not config.file.startswith(folder_of(names.file) + os.sep)
        }
        differ = len({tuple(names.by_number.items()) for names in inner.values()}) > 1
        kept = {folder: names for folder, names in inner.items() if differ or names.contradict(config)}
        return {folder: kept.get(folder, config)._replace(keypoints=config.keypoints) for folder in own}

    def without_config(self, labels: dict[str, str]) -> dict[str, Names]:
        """By folder of label files. One with no list takes its other splits' list, or the only list that there is."""
        own = {folder_of(label): self.own(label, image) for image, label in _one_a_folder(labels).items()}
        known = {folder: names for folder, names in own.items() if names}
        anywhere = list(known.values()) or [configured_names(*each) for each in list(self._configs.items())[:1]]
        for folder in own.keys() - known.keys():
            kin = [names for other, names in known.items() if self._kind(other) == self._kind(folder)]
            own[folder] = _only(folder, kin or anywhere)
        return {folder: names or Names("", {}) for folder, names in own.items()}

    def _kind(self, folder: str) -> list[object]:
        return [(without_splits(name), re.findall(r"\d+", name)) for name in self.survey.tree.folders_to(folder)]


def _one_a_folder(labels: dict[str, str]) -> dict[str, str]:
    return dict({folder_of(label): (image, label) for image, label in labels.items()}.values())


def _only(folder: str, lists: Collection[Names]) -> Names | None:
    if len({tuple(names.by_number.items()) for names in lists}) > 1:
        cause = f"has no list of class names, and {some(sorted({names.file for names in lists}))} differ"
        raise FileError(folder, f"{cause}; copy the one that these labels were made with into it, as classes.txt")
    return next(iter(lists), None)
