"""Scoring a run's weights on its validation images, with each rank taking a share."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from transom.data.dataset import Sample
from transom.engine.evaluation import measure_samples
from transom.engine.recipe import Running
from transom.engine.runs.fingerprints import Skipped
from transom.engine.runs.ranks import Ranks
from transom.engine.training.plan import TrainingPlan
from transom.models.spec import Calibration
from transom.tasks.parts import Scores


class Validated(NamedTuple):
    scores: Scores
    calibration: Calibration  # fitted to these weights, and used for the scores
    images: int


class _Stopping(Exception):
    """A scheduler allows seconds between its signal and its kill, and scoring may take minutes."""


def uncompiled(running: Running) -> AbstractContextManager[Any]:
    """Inference would otherwise be compiled too, for each shape."""
    return torch.compiler.set_stance("force_eager") if running.compile else nullcontext()


def validate(
    plan: TrainingPlan, network: nn.Module, ranks: Ranks, skipped: Skipped, stopping: Callable[[], bool] = lambda: False
) -> Validated | None:
    """`None` if any rank was `stopping()` first."""
    evaluator, run = plan.task.evaluator(plan.objective.mapping), plan.task.predictor.runner(network.eval())
    place = {id(sample): index for index, sample in enumerate(plan.validation)}

    def run_unless_stopping(images: Tensor) -> dict[str, Tensor]:
        if stopping():
            raise _Stopping
        return run(images)

    def measure(samples: Sequence[Sample]) -> dict[int, Any]:
        measures = measure_samples(evaluator, run_unless_stopping, samples, ranks.device)
        return {place[id(sample)]: each for sample, each in zip(samples, measures, strict=True)}

    own: dict[int, Any] | None = None
    with suppress(_Stopping), uncompiled(plan.running):
        own = skipped.around(measure, plan.validation[ranks.index :: ranks.count])
    shares = ranks.gather(own)
    if None in shares:
        return None
    measured = sorted((pair for share in shares if share for pair in share.items()), key=lambda pair: pair[0])

    def summarise() -> Validated:
        samples = [plan.validation[index] for index, _ in measured]
        calibrated, measures = evaluator.calibrated(samples, [each for _, each in measured])
        scores = calibrated.summarise(samples, measures)
        return Validated(scores, calibrated.spec.calibration, len(samples))

    return ranks.from_first(summarise)
