"""Training batches. Each sample and each mixed batch has its own seed, so no worker holds any state."""

import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

from transom.data.packed import PackedSamples
from transom.data.sampler import Sampler
from transom.errors import InputError
from transom.tasks.base import ClassMapping, Settings, Task
from transom.tasks.pixels import seed_everything

SAMPLE, MIXING, NETWORK = range(3)  # keep the streams of seeds apart


class MicroBatches(Dataset[Any]):
    """One rank's share of every step, cut into pieces that fit the device. An item is (images in it, batch)."""

    def __init__(
        self,
        task: Task,
        settings: Settings,
        samples: PackedSamples,
        mapping: ClassMapping,
        sampler: Sampler,
        rank: int,
        ranks: int,
        device_batch: int,
    ) -> None:
        self.task, self.settings, self.samples, self.mapping, self.sampler = task, settings, samples, mapping, sampler
        share = sampler.batch_size // ranks
        self.per_step = min(share, -(-sampler.batch_size // (ranks * device_batch)))
        self.positions = np.array_split(np.array_split(np.arange(sampler.batch_size), ranks)[rank], self.per_step)

    def __getitem__(self, index: int) -> tuple[int, Any] | InputError:
        step, piece = divmod(index, self.per_step)
        chosen, positions, examples = self.sampler.batch(step), self.positions[piece].tolist(), []
        try:
            for position in positions:
                seed_everything(self.sampler.seed, SAMPLE, step, position)
                examples.append(self.task.example(self.samples[chosen[position]], self.mapping, self.settings))
        except InputError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback
        seed_everything(self.sampler.seed, MIXING, step, positions[0])
        return len(examples), self.task.collate(examples, self.settings)


def _unchanged(item: Any) -> Any:
    return item


def load_pieces(pieces: MicroBatches, steps: range, workers: int, pin_memory: bool) -> Iterator[tuple[int, Any]]:
    indices = range(steps.start * pieces.per_step, steps.stop * pieces.per_step)
    loader = DataLoader(
        pieces, None, sampler=indices, num_workers=workers, collate_fn=_unchanged, pin_memory=pin_memory
    )
    # A spawned worker runs the main script again. Ours need nothing from it, so they start without, and a script
    # with no main guard works.
    script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        items = iter(loader)
    finally:
        sys.modules["__main__"] = script
    for item in items:
        if isinstance(item, InputError):
            raise item
        yield item
