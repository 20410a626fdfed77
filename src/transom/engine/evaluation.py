"""Scoring a model on a split."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from transom.console import progress
from transom.data.dataset import Sample
from transom.engine.inference import CPU, infer
from transom.errors import InputError
from transom.tasks.base import ClassMapping, Runner, Task


def measure_samples(
    task: Task, run: Runner, samples: Sequence[Sample], mapping: ClassMapping, device: torch.device = CPU
) -> list[Any]:
    """What `task.summarise` takes, for each sample in order. `device` is where `run` works."""
    measures = []
    with progress("evaluating", len(samples)) as advance:
        for measure in infer(
            samples,
            lambda sample: task.prepare(sample.image(task.spec.preprocessing)),
            partial(task.predict, run),
            lambda sample, prediction: task.measure(sample, mapping, prediction),
            batch_size=task.predict_batch_size(),
            device=device,
            total=len(samples),
        ):
            if isinstance(measure, InputError):
                raise measure
            measures.append(measure)
            advance()
    return measures
