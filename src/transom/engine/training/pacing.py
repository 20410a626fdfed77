"""What follows from a run's length: its cache, and how often it is scored."""

import math
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import NamedTuple

import torch

from transom.backbones.protocol import backbone_of
from transom.data.dataset import Sample
from transom.engine.recipe import Recipe, Training
from transom.engine.steps.cache import cached_bytes_a_pixel
from transom.engine.steps.optimizer import evaluation_steps, total_steps
from transom.engine.training.memory import GIB
from transom.engine.training.start import random_network
from transom.tasks.scale import working_shape
from transom.tasks.task import Task

_CACHE_BYTES = 3 * GIB
_CACHE_PAYS_FROM = 3  # frozen stages. Fewer have large maps, and are a small part of a step
_REPLAYS = 4  # of each cached epoch
_PASSES_A_STEP = 3  # training on an image is about this many times the work of scoring it


class Pace(NamedTuple):
    """Measured seconds."""

    step: float
    frozen: float  # the part of a step that a cache saves
    scoring: float

    def seconds_from(self, step: int, training: Training, epoch_steps: int) -> float:
        """To the end of the run, with the cache empty at `step`."""
        steps = total_steps(training, epoch_steps) - step
        replayed = max(0, steps - training.cached_epochs * epoch_steps) if training.cached_epochs else 0
        scorings = sum(each > step for each in evaluation_steps(training, epoch_steps)) + training.blends
        return steps * self.step - replayed * self.frozen + scorings * self.scoring


def _epochs_to_cache(task: Task, recipe: Recipe, epoch_steps: int, batch_pixels: int) -> int:
    """A replayed epoch shows nothing new, so the cache holds a share of the epochs, and never only one."""
    training = recipe.training
    if training.frozen_stages < _CACHE_PAYS_FROM:
        return 0
    with torch.device("meta"):
        network = random_network(task, recipe.options)
    if training.frozen_stages not in backbone_of(network).resumes_after:
        return 0
    fitting = _CACHE_BYTES / (epoch_steps * batch_pixels * cached_bytes_a_pixel(network, training.frozen_stages))
    epochs = total_steps(training, epoch_steps) / epoch_steps
    cached = min(int(fitting), max(2, math.ceil(epochs / _REPLAYS)))
    return cached if 2 <= cached < epochs else 0


def with_schedule(
    task: Task, recipe: Recipe, chosen: Collection[str], validation: Sequence[Sample], epoch_steps: int, pixels: int
) -> Recipe:
    """`recipe`, with its cache and its evaluations fixed for examples of `pixels`. Keys in `chosen` are the user's."""
    training, batch_pixels = recipe.training, recipe.training.batch_size * pixels
    cached, evaluations = training.cached_epochs, training.evaluations
    if cached is None:
        cached = _epochs_to_cache(task, recipe, epoch_steps, batch_pixels)
    if training.evaluation_share and "evaluations" not in chosen and not training.is_timed:
        # Pixels stand for work, since timings would make one command give different runs.
        some = validation[:: math.ceil(len(validation) / 100)]
        scored = len(validation) * fmean(math.prod(working_shape(s.shape, task.spec.preprocessing)) for s in some)
        work = _PASSES_A_STEP * total_steps(training, epoch_steps) * batch_pixels
        evaluations = min(evaluations, max(1, int(training.evaluation_share * work / scored) - 1))  # one is at step 0
    return recipe.with_training(cached_epochs=cached, evaluations=evaluations, evaluation_share=None)
