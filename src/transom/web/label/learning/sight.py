"""How the model sees the photos. It is fixed ahead of the labels, so that an image's features outlast any label."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from transom.data.dataset import DataSet, Instance, Sample
from transom.data.media.colours import levels_for, value_range
from transom.data.media.images import decode
from transom.engine.recipe import Recipe, build_recipe, with_defaults
from transom.engine.training.start import Start
from transom.models.spec import ModelSpec
from transom.registry import listed
from transom.tasks.parts import ClassMapping, Objective, Resolved
from transom.tasks.task import Task, parts_of
from transom.web.label.saving.labels import Photo

# Short sides. Images are seen whole, never in tiles, so that their features are one piece.
_USUAL_SIDES, _LEAST_SIDE, _LARGEST_SIDE = {"detect": 320, "segment": 512}, 64, 1024
_GROWS_FROM = 1.3


class Sight(NamedTuple):
    start: Start
    task: str
    levels: dict[str, float]  # the black and white of images with more than 8 bits
    photo_side: int  # the photos' usual short side
    side: int  # that which a detector or a segmenter sees

    @classmethod
    def of(cls, start: Start, task: str, examples: Sequence[Photo]) -> "Sight":
        photo_side = max(_LEAST_SIDE, statistics.median_low(min(each.shape) for each in examples))
        side, own = min(photo_side, _USUAL_SIDES.get(task, 0)), start.spec.preprocessing
        if side and start.is_earlier_round(task):
            side = own.size or min(round(own.scale * photo_side), _LARGEST_SIDE)
        return cls(start, task, _levels_of(examples), photo_side, side)

    def _resolve(self, values: dict[str, Any], classes: list[str], samples: list[Sample]) -> tuple[Recipe, Resolved]:
        recipe = build_recipe(self.task, self.start.spec.architecture, with_defaults(self.task, values, False))
        data = DataSet(Path(), listed(self.task).labels, "label", classes, {"train": samples})
        return recipe, parts_of(self.task).objective.resolve(recipe.settings, data)

    def for_boxes(self, classes: list[str], samples: list[Sample]) -> "Sight":
        """One that sees more, if the boxes in `samples` turn out small. Otherwise this one."""
        boxed = [each for each in samples if any(not box.crowd for box in each.objects)]
        if not boxed or self.start.is_earlier_round(self.task):
            return self
        # The limit on the long side only keeps tiles out of the choice.
        side = self._resolve({"long_side": 8 * _LARGEST_SIDE}, classes, boxed)[1].preprocessing.size or 0
        return self._replace(side=side) if _GROWS_FROM * self.side <= side <= _GROWS_FROM * self.photo_side else self

    def objective(self, classes: list[str], mapping: ClassMapping) -> tuple[Task, Objective[Any, Any, Any], Recipe]:
        """What `train` would use for these `classes`."""
        start, values = self.start, self.start.kept_values(self.task)
        if self.side:
            values |= {"long_side": 2 * self.side, "scale": None}
            for_masks = {"short_side": self.side, "tile": 2 * self.side, "class_balance": 0}
            values |= for_masks if self.task == "segment" else {"image_size": self.side}
        # With the sizes fixed, the settings need only some sample. Real ones would change them with each label.
        side = self.photo_side
        stand_in = Sample("", shape=(side, side), objects=[Instance(0, (0, 0, side, side))])
        recipe, resolved = self._resolve(values, classes, [stand_in])
        spec = ModelSpec(
            architecture=start.spec.architecture,
            options=start.spec.options,
            task=self.task,
            classes=classes,
            head=resolved.settings.model_dump(include=set(parts_of(self.task).predictor.head_type.model_fields)),
            preprocessing=start.kept_preprocessing(self.task, resolved.preprocessing.model_copy(update=self.levels)),
            calibration=resolved.calibration,
        )
        task = Task(spec)
        return task, task.objective(resolved.settings, mapping), recipe


def _levels_of(photos: Sequence[Photo]) -> dict[str, float]:
    """As `train` would measure them."""
    deep = [pixels for photo in photos if (pixels := decode(photo.file, at_least=96)).dtype != np.uint8]
    if not deep:
        return {}
    lowest, highest = zip(*map(value_range, deep), strict=True)
    levels = levels_for(min(lowest), max(highest), any(pixels.dtype.kind == "f" for pixels in deep))
    return dict(zip(("black_level", "white_level"), levels, strict=True))
