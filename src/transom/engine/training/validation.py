"""Scoring a run's weights on its validation images, with each rank taking a share."""

import hashlib
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from transom.data.dataset import Sample
from transom.engine.evaluation import measure_samples
from transom.engine.recipe import Paced
from transom.engine.runs.fingerprints import Skipped
from transom.engine.runs.ranks import Ranks
from transom.engine.training.head_fit import in_precision
from transom.engine.training.plan import TrainingPlan
from transom.fast import autocast
from transom.models.spec import Calibration
from transom.tasks.parts import Outputs, Runner, Scores

_REMEMBERED_BYTES = 1 << 28
_PARTS = 12  # of the images, after each of which a scoring with a deadline may end


class Remembering:
    """A runner that keeps its outputs, so that the report can draw images without running the network again."""

    def __init__(self, run: Runner) -> None:
        self.run, self._outputs, self._bytes = run, dict[bytes, Outputs](), 0

    def __call__(self, images: Tensor) -> Outputs:
        if len(images) > 1:
            return self.run(images)
        key = hashlib.sha256(images.contiguous().numpy().data).digest()
        if (outputs := self._outputs.get(key)) is None:
            outputs = self.run(images)
            self._bytes += sum(x.nbytes for x in outputs.values())
            if self._bytes <= _REMEMBERED_BYTES:
                self._outputs[key] = outputs
        return dict(outputs)


class Validated(NamedTuple):
    scores: Scores
    calibration: Calibration  # fitted to these weights, and used for the scores
    images: int
    tried: int  # the unreadable ones too


class _Stopping(Exception):
    """A scheduler allows seconds between its signal and its kill, and scoring may take minutes."""


def _shuffled(count: int) -> list[int]:
    return random.Random(0).sample(range(count), count)


class Scorer:
    """Scores on a fixed, random `count` of the validation images, in `precision`."""

    def __init__(self, plan: TrainingPlan, ranks: Ranks, skipped: Skipped, paced: Paced | None) -> None:
        self.plan, self.ranks, self.skipped = plan, ranks, skipped
        self.count = min(len(plan.validation), paced.scored_images) if paced else len(plan.validation)
        self.precision = plan.running.probe_precision if paced and paced.quick_scoring else "fp32"

    def samples(self) -> list[Sample]:
        """In their own order."""
        validation = self.plan.validation
        return [validation[index] for index in sorted(_shuffled(len(validation))[: self.count])]

    @contextmanager
    def inferring(self, network: nn.Module) -> Iterator[None]:
        """Inference is not compiled, since it would be for each shape."""
        with (
            torch.compiler.set_stance("force_eager") if self.plan.running.compile else nullcontext(),
            in_precision(network, self.precision) if self.precision != "fp32" else nullcontext(),
        ):
            yield

    def runner(self, network: nn.Module) -> Runner:
        """Call it while `inferring`."""
        run = self.plan.task.predictor.runner(network.eval())

        def run_in_precision(images: Tensor) -> Outputs:
            with autocast(self.ranks.device, self.precision):  # autocast is each thread's own, and scoring has several
                return run(images)

        return Remembering(run_in_precision)

    def validate(
        self,
        run: Runner,
        to_beat: float = -math.inf,
        until: float = math.inf,
        stopping: Callable[[], bool] = lambda: False,
    ) -> Validated | None:
        """On `samples`, or as many of them as time allows. `None` if any rank was `stopping()` first.

        Only a score that reaches `to_beat` gets an interval.
        """
        validation, ranks, count = self.plan.validation, self.ranks, self.count
        evaluator, order = self.plan.task.evaluator(self.plan.objective.mapping), _shuffled(len(validation))[:count]
        place = {id(sample): index for index, sample in enumerate(validation)}

        def run_unless_stopping(images: Tensor) -> Outputs:
            if stopping():
                raise _Stopping
            return run(images)

        def measure(samples: Sequence[Sample]) -> dict[int, Any]:
            measures = measure_samples(evaluator, run_unless_stopping, samples, ranks.device)
            return {place[id(sample)]: each for sample, each in zip(samples, measures, strict=True)}

        measured, tried = dict[int, Any](), 0
        size = count if until == math.inf else max(math.ceil(count / _PARTS), ranks.count)
        while tried < count and not (tried and ranks.anywhere(ranks.first and time.monotonic() > until)[0]):
            part = [validation[index] for index in sorted(order[tried : tried + size])]
            try:
                own = self.skipped.around(measure, part[ranks.index :: ranks.count])
            except _Stopping:
                own = None
            if None in (shares := ranks.gather(own)):
                return None
            measured.update(pair for share in shares if share for pair in share.items())
            tried += len(part)

        def summarise() -> Validated:
            samples = [validation[index] for index in sorted(measured)]
            calibrated, measures = evaluator.calibrated(samples, [measured[index] for index in sorted(measured)])
            scores = calibrated.summarise(samples, measures)
            if scores.metrics.get(calibrated.score_key, -math.inf) >= to_beat:
                scores = calibrated.appraise(samples, measures, scores)
            return Validated(scores, calibrated.spec.calibration, len(samples), tried)

        return ranks.from_first(summarise)
