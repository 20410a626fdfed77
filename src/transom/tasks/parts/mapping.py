"""From a data set's classes to a model's."""

from typing import NamedTuple

import numpy as np

from transom.data.dataset import DataSet, Instance, Sample
from transom.data.labels.masks import read_mask
from transom.models.spec import ModelSpec


class ClassMapping(NamedTuple):
    """How one split's labels map to the model's classes."""

    classes: list[int]  # the data's class -> the model's, or -1 if it has none of that name
    mask_codes: dict[int, int]  # a mask's stored value -> the model's class
    colour_masks: bool

    @classmethod
    def of(cls, data: DataSet, split: str, spec: ModelSpec) -> "ClassMapping":
        classes = data.match_classes(split, spec.classes, spec.class_ids)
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
