"""Scoring a model on a split."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from transom.console import progress
from transom.data.dataset import Sample
from transom.engine.inference import CPU, infer
from transom.errors import InputError
from transom.tasks.parts import Evaluator, Runner, Scores


class Scored(NamedTuple):
    """One of several models, on the same samples."""

    name: str
    evaluator: Evaluator
    run: Runner
    measures: Sequence[Any]
    scores: Scores

    @property
    def score(self) -> float:
        return self.scores.metrics[self.evaluator.score_key]


def measure_samples(
    evaluator: Evaluator, run: Runner, samples: Sequence[Sample], device: torch.device = CPU
) -> list[Any]:
    """What `evaluator.summarise` takes, for each sample in order. `device` is where `run` works."""
    predictor, measures = evaluator.predictor, []
    with progress("evaluating", len(samples)) as advance:
        for measure in infer(
            samples,
            lambda sample: predictor.prepare(sample.image(predictor.spec.preprocessing)),
            partial(predictor.predict, run),
            evaluator.measure,
            batch_size=predictor.batch_size,
            device=device,
            total=len(samples),
        ):
            if isinstance(measure, InputError):
                raise measure
            measures.append(measure)
            advance()
    return measures
