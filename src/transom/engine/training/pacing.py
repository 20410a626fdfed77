"""How a run spends its time: its cache, its evaluations, and with `minutes` its length and frozen stages."""

import copy
import math
import time
from bisect import bisect_right
from contextlib import closing
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from torch import nn

from transom.console import log
from transom.engine.recipe import Recipe, Training, usual_epochs
from transom.engine.runs.fingerprints import Skipped
from transom.engine.runs.loader import load_batches
from transom.engine.runs.ranks import Ranks
from transom.engine.training.cache import cached_bytes_a_pixel
from transom.engine.training.memory import GIB
from transom.engine.training.optimizer import evaluation_steps, total_steps
from transom.engine.training.plan import TrainingPlan
from transom.engine.training.stepper import Stepper
from transom.tasks.scale import working_shape

_CACHE_BYTES = 3 * GIB
_CACHE_PAYS_FROM = 3  # frozen stages. Fewer have large maps, and are a small part of a step
_REPLAYS = 4  # of each cached epoch
_PASSES_A_STEP = 3  # training on an image is about this many times the work of scoring it
_FREEZING = (2, 3, 4)  # `minutes` takes the first of the recipe's own and these that leaves time for
_ENOUGH = 0.5  # this share of the images that the recipe would show
_SCORING_SHARE, _TIMING_SHARE = 0.15, 0.02  # of the time that `minutes` leaves
_REPORTED_IMAGES, _MOST_STEPS = 24, 100_000_000


class Pace(NamedTuple):
    """Measured seconds."""

    step: float
    frozen: float  # the part of a step that a cache saves
    scoring: float

    def seconds_from(self, step: int, training: Training, epoch_steps: int) -> float:
        """To the end of the run, with the cache empty at `step`."""
        steps = total_steps(training, epoch_steps) - step
        replayed = max(0, steps - training.cached_epochs * epoch_steps) if training.cached_epochs else 0
        scorings = sum(each > step for each in evaluation_steps(training, epoch_steps))
        return steps * self.step - replayed * self.frozen + scorings * self.scoring


def _epochs_to_cache(plan: TrainingPlan, training: Training, network: nn.Module) -> int:
    """A replayed epoch shows nothing new, so the cache holds a share of the epochs, and never only one."""
    if training.frozen_stages < _CACHE_PAYS_FROM:
        return 0
    pixels = len(plan.samples) * math.prod(plan.example_shape)
    fitting = _CACHE_BYTES / pixels / cached_bytes_a_pixel(network, training.frozen_stages)
    epochs = total_steps(training, plan.epoch_steps) / plan.epoch_steps
    cached = min(int(fitting), max(2, math.ceil(epochs / _REPLAYS)))
    return cached if 2 <= cached < epochs else 0


def _evaluations_worth_their_work(plan: TrainingPlan, training: Training) -> int:
    """Pixels stand for work, since timings would make one command give different runs."""
    if training.evaluation_share is None or "evaluations" in plan.request.values:
        return training.evaluations
    shown = total_steps(training, plan.epoch_steps) * training.batch_size * math.prod(plan.example_shape)
    some = plan.validation[:: math.ceil(len(plan.validation) / 100)]
    scored = len(plan.validation) * fmean(math.prod(working_shape(s.shape, plan.task.spec.preprocessing)) for s in some)
    affordable = int(training.evaluation_share * _PASSES_A_STEP * shown / scored) - 1  # one is at step 0
    return min(training.evaluations, max(2, affordable))


def with_schedule(plan: TrainingPlan, recipe: Recipe, network: nn.Module) -> Recipe:
    """`recipe`, whose length is known, with its cache and its evaluations fixed."""
    training = recipe.training
    cached = _epochs_to_cache(plan, training, network) if training.cached_epochs is None else training.cached_epochs
    evaluations = _evaluations_worth_their_work(plan, training)
    return recipe.with_training(cached_epochs=cached, evaluations=evaluations, evaluation_share=None)


def _time_steps(plan: TrainingPlan, network: nn.Module, ranks: Ranks, skipped: Skipped, seconds: float) -> Pace:
    """Train a copy of `network` for about `seconds`, and for at least three steps, of which the first warms up."""
    stepper = Stepper(plan.objective, copy.deepcopy(network), plan.recipe, plan.running, ranks)
    batches, times = plan.micro_batches(ranks), list[float]()
    steps = range(max(3, plan.epoch_steps))
    with closing(load_batches(batches, steps, plan.running.workers, ranks.device.type == "cuda", skipped)) as stream:
        for step in steps:
            stepper.forget_maps()
            started = time.monotonic()
            stepper.step(step, stream, batches.per_step, lr=0)
            times.append(time.monotonic() - started)
            if step >= 2 and ranks.anywhere(sum(times) > seconds)[0]:
                break
    return Pace(fmean(times[1:]), stepper.frozen_seconds() * batches.per_step, 0)


def fit_to_minutes(plan: TrainingPlan, network: nn.Module, scoring: float, ranks: Ranks, skipped: Skipped) -> Recipe:
    """The recipe that ends in about `minutes`, where one evaluation takes `scoring` seconds."""
    training, request = plan.recipe.training, plan.request

    def seconds_left() -> float:
        report = scoring * min(1, _REPORTED_IMAGES / len(plan.validation))
        return request.asked_at + 60 * (training.minutes or 0) - time.monotonic() - report

    def longest(recipe: Recipe, pace: Pace) -> Recipe:
        seconds = seconds_left()
        evaluations = max(1, min(training.evaluations, int(_SCORING_SHARE * seconds / scoring)))

        def lasting(steps: int) -> Recipe:
            return with_schedule(plan, recipe.with_training(steps=steps, evaluations=evaluations), network)

        def cost(steps: int) -> float:
            return pace._replace(scoring=scoring).seconds_from(0, lasting(steps).training, plan.epoch_steps)

        return lasting(max(1, bisect_right(range(1, _MOST_STEPS + 1), seconds, key=cost)))

    images = len(plan.samples)
    enough = _ENOUGH * min(training.samples, usual_epochs(training, images) * images) / training.batch_size
    is_fixed = "frozen_stages" in request.values or request.start.from_scratch
    further = [] if is_fixed else [stages for stages in _FREEZING if stages > training.frozen_stages]
    for frozen in [training.frozen_stages, *further]:
        recipe = plan.recipe.with_training(frozen_stages=frozen)
        trial = replace(plan, recipe=recipe.with_training(cached_epochs=1))  # a cache times the frozen stages
        pace = _time_steps(trial, network, ranks, skipped, _TIMING_SHARE * seconds_left())
        recipe = ranks.gather(longest(recipe, pace))[0]
        if total_steps(recipe.training, plan.epoch_steps) >= enough:
            break
    if recipe.training.steps == 1:
        log.warning("warning: reading and scoring the images took most of the time, so give more --minutes")
    log.info("to end in %g minutes: %d steps, with %d stages frozen", training.minutes, recipe.training.steps, frozen)
    return recipe
