"""Scoring a model on a split, in one process or several."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from transom.console import progress
from transom.data.dataset import Sample
from transom.tasks.base import ClassMapping, Runner, Task


@torch.no_grad()
def measure_samples(task: Task, run: Runner, samples: Sequence[Sample], mapping: ClassMapping) -> list[Any]:
    """What `task.summarise` takes, for each sample in order."""
    measures, size = [], task.predict_batch_size()

    def prepare(sample: Sample) -> Any:
        return task.prepare(sample.image(task.spec.preprocessing))

    with ThreadPoolExecutor(min(8, size)) as pool, progress("evaluating", len(samples)) as advance:
        for start in range(0, len(samples), size):
            batch = samples[start : start + size]
            predictions = task.predict(run, list(pool.map(prepare, batch)))
            measures += [task.measure(sample, mapping, each) for sample, each in zip(batch, predictions, strict=True)]
            advance(len(batch))
    return measures


def interleave(shares: list[list[Any]]) -> list[Any]:
    """Undo the split into `items[rank::ranks]`."""
    return [shares[index % len(shares)][index // len(shares)] for index in range(sum(map(len, shares)))]
