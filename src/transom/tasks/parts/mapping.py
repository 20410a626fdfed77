"""From a data set's classes to a model's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transom.data.dataset import DataSet, Instance, Sample
from transom.data.discover.names import some
from transom.data.labels.masks import read_mask
from transom.errors import FileError
from transom.models.spec import ModelSpec


class ClassMapping(NamedTuple):
    """How one split's labels map to the model's classes."""

    classes: list[int]  # the data's class -> the model's, or -1 if it has none of that name
    mask_codes: dict[int, int]  # a mask's stored value -> the model's class
    colour_masks: bool

    @classmethod
    def of(cls, data: DataSet, split: str, spec: ModelSpec) -> "ClassMapping":
        """For a model that must have every class of `split`."""
        classes = data.match_classes(spec.classes, spec.class_ids)
        if lacking := sorted(data.classes[index] for index in data.used_classes(split) if classes[index] < 0):
            cause = f"the {split} split has classes that the model lacks: {some(lacking, 10)}"
            raise FileError(data.root, f"{cause}. Rename or remove them; the model's are {some(spec.classes, 10)}")
        return cls.onto(data, classes)

    @classmethod
    def onto(cls, data: DataSet, classes: list[int]) -> "ClassMapping":
        codes = {
            value: classes[label] % 256 if label < len(classes) else label for value, label in data.mask_codes.items()
        }
        return cls(classes, codes, data.colour_masks)

    @property
    def shared(self) -> set[int]:
        """The model's classes that the data has too. The data says nothing of where the others are."""
        return set(self.classes) - {-1}

    def labels(self, sample: Sample) -> list[int]:
        """Every shared class that it has, once for each object."""
        return [self.classes[label] for label in sample.labels() if self.classes[label] >= 0]

    def label(self, sample: Sample) -> int:
        return self.classes[sample.label]

    def tags(self, sample: Sample) -> list[int]:
        return [self.classes[tag] for tag in sample.tags if self.classes[tag] >= 0]

    def mask(self, sample: Sample) -> np.ndarray:
        """Class ids (H, W)."""
        return read_mask(sample, self.mask_codes, self.colour_masks)

    def objects(self, sample: Sample) -> list[Instance]:
        mapped = (each._replace(label=self.classes[each.label]) for each in sample.objects)
        return [each for each in mapped if each.label >= 0]


class Shared(NamedTuple):
    """The part of a split that each of some models can be scored on."""

    samples: list[Sample]
    mappings: list[ClassMapping]  # one for each model
    unscored: list[str]  # the split's classes that some model lacks

    @classmethod
    def of(cls, data: DataSet, split: str, specs: Sequence[ModelSpec]) -> "Shared":
        matches = np.array([data.match_classes(spec.classes, spec.class_ids) for spec in specs])
        known, used = matches.min(0) >= 0, data.used_classes(split)
        unscored = sorted(data.classes[index] for index in used if not known[index])
        if used and len(unscored) == len(used):
            theirs = "; ".join(dict.fromkeys(some(spec.classes, 10) for spec in specs))
            whom = "the model" if len(specs) == 1 else "all the models"
            cause = f"the {split} split shares no class with {whom}. It has {some(unscored, 10)}, against {theirs}"
            raise FileError(data.root, f"{cause}. Classes are matched by name, so rename them")
        samples = [sample for sample in data.splits[split] if sample.label < 0 or known[sample.label]]
        return cls(samples, [ClassMapping.onto(data, row) for row in np.where(known, matches, -1).tolist()], unscored)
