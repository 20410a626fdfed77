"""One pass of the frozen backbone over the training images, and the head's fit to what it saw."""

import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from transom.console import log, progress
from transom.data.dataset import Problem, Sample
from transom.engine.recipe import Training
from transom.engine.runs.fingerprints import Skipped
from transom.engine.runs.loader import HEAD_FIT
from transom.engine.steps.optimizer import done_share
from transom.engine.steps.pacer import Pacer
from transom.engine.training.deadline import Budget
from transom.engine.training.memory import GIB
from transom.engine.training.plan import TrainingPlan
from transom.errors import FileError
from transom.fast import autocast, for_inference
from transom.tasks.parts.fitting import HeadFit
from transom.tasks.pixels import seed_everything

_KEPT_BYTES, _MOST_VIEWS = GIB, 8192
_LEAST_UPDATES = 60  # after fewer, a detector still reports nothing
_CONSIDERED = 20_000  # images, of which a varied share is taken


class Fitted(NamedTuple):
    views: int
    totals: list[tuple[int, int]]  # of its updates, as `done_share` takes them


@contextmanager
def in_precision(network: nn.Module, precision: str) -> Iterator[None]:
    """Run the backbone for inference. Afterwards it can train again."""
    try:
        with autocast(next(for_inference(network, precision).parameters()).device, precision):
            yield
    finally:
        for_inference(network, "fp32")


def varied_order(samples: Sequence[Sample], seed: int) -> list[Sample]:
    """A random order in which the classes take turns, so that any first part holds the rare ones."""
    order = random.Random(seed).sample(range(len(samples)), min(len(samples), _CONSIDERED))
    chosen = [samples[index] for index in order]
    labels = [set(sample.labels()) or {-1} for sample in chosen]
    images, taken, turns = Counter(itertools.chain(*labels)), Counter[int](), []
    for own in labels:
        rarest = min(own, key=lambda label: (images[label], label))
        taken[rarest] += 1
        turns.append(taken[rarest])
    return [chosen[index] for index in sorted(range(len(chosen)), key=turns.__getitem__)]


def _views(samples: list[Sample], worth: list[int]) -> Iterator[tuple[Sample, int]]:
    """Each image's first view, then each one's second, and so on without end. Those `worth` taking come first."""
    for number in range(max(worth)):
        yield from ((sample, number) for sample, most in zip(samples, worth, strict=True) if number < most)
    for further in itertools.count():
        yield from ((sample, most + further) for sample, most in zip(samples, worth, strict=True))


def _look(plan: TrainingPlan, fit: HeadFit, skipped: Skipped, budget: Budget | None, until: float) -> int:
    """Keep views until there are enough, or no more time or memory. Gives their number."""
    training = plan.recipe.training
    samples = varied_order(plan.samples, training.seed)[:_MOST_VIEWS]
    worth = list(map(fit.views_worth_taking, samples))
    wanted = training.paced.views if training.paced else min(training.probe_images, sum(worth))
    fills_time = budget and not budget.evaluations and plan.objective.tunes
    views, taken, size = itertools.islice(_views(samples, worth), _MOST_VIEWS if fills_time else wanted), 0, 0
    with progress("looking at the images", None if fills_time else wanted) as advance:
        while size < _KEPT_BYTES and (taken < fit.least_views() or time.monotonic() < until):
            if not (batch := list(itertools.islice(views, fit.batch_size))):
                break
            seed_everything(training.seed, HEAD_FIT, taken)
            seen, before = [], len(fit.kept)
            for sample, number in batch:
                try:
                    seen.append((*fit.view(sample, number), number))
                except FileError as error:
                    skipped.add([(sample.name, Problem(error.file, error.cause))])
            if seen:
                features = fit.features(torch.stack([pixels for pixels, _, _ in seen]))
                for own, (_, target, number) in zip(features, seen, strict=True):
                    fit.keep(own, target, number)
            size += sum(x.nbytes for x in tree_leaves(fit.kept[before:]) if isinstance(x, Tensor))
            taken += len(batch)
            advance(len(batch))
    if taken < len(plan.samples):
        log.info("the head is fitted on a varied %d of the %d images", taken, len(plan.samples))
    return taken


def _updates(totals: list[tuple[int, int]], training: Training, budget: Budget | None, until: float) -> Iterator[float]:
    """How far the fit has come before each update. With a `budget`, `totals` gains each change of plan."""
    usual, step = totals[0][1], 0
    pacer = Pacer(training) if budget else None
    limits = min(usual, _LEAST_UPDATES), usual if budget and budget.evaluations else math.inf
    with progress("fitting the head", None if budget else totals[-1][1]) as advance:
        while step < totals[-1][1]:
            started = time.monotonic()
            yield done_share(totals, step)
            step, now = step + 1, time.monotonic()
            planned = totals[-1][1]
            if pacer and (total := pacer.total(step, now - started, planned, until - now, limits)) != planned:
                totals.append((step, total))
            advance()


def fit_head(plan: TrainingPlan, fit: HeadFit, skipped: Skipped, budget: Budget | None) -> Fitted:
    training, started = plan.recipe.training, time.monotonic()
    until = budget.fit_ends_at() if budget else math.inf
    with in_precision(fit.network, plan.running.probe_precision):
        views = _look(plan, fit, skipped, budget, started + fit.pass_share * (until - started))
    seed_everything(training.seed, HEAD_FIT)
    usual = fit.usual_steps() and (training.probe_steps or max(_LEAST_UPDATES, fit.usual_steps()))
    totals = list(training.paced.updates) if training.paced else [(0, usual)]
    if fit.kept:
        fit.fit(_updates(totals, training, budget, until), plan.running.precision)
    return Fitted(views, totals)
