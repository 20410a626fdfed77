"""Training batches. Each sample and each mixed batch has its own seed, so no worker holds any state."""

import signal
import sys
import types
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, Dataset

from transom.data.dataset import Problem, Sample
from transom.data.sampler import Sampler
from transom.engine.runs.fingerprints import Skipped, may_be_skipped
from transom.errors import FileError
from transom.tasks.pixels import seed_everything

SAMPLE, MIXING, NETWORK, REPLAY, HEAD_FIT = range(5)  # keep the streams of seeds apart


class MicroBatch(NamedTuple):
    images: int
    batch: Any
    key: str  # micro-batches with equal keys are equal. Pinning would turn a tuple into a list
    faults: list[tuple[str, Problem]]  # the samples that others had to stand in for


@dataclass(frozen=True)
class MicroBatches(Dataset[MicroBatch]):
    """One rank's share of every step's batch, cut into `per_step` parts that fit the device."""

    example: Callable[[Sample], Any]
    collate: Callable[[list[Any]], Any]
    samples: Sequence[Sample]
    sampler: Sampler
    device_batch: int
    rank: int = 0
    ranks: int = 1
    distinct_epochs: int = 0  # if any: later epochs replay these epochs' batches, augmented as they were then

    @property
    def per_step(self) -> int:
        """The same on every rank, since BatchNorm is shared."""
        batch_size = self.sampler.batch_size
        return min(batch_size // self.ranks, -(-batch_size // (self.ranks * self.device_batch)))

    @property
    def largest(self) -> int:
        """The most images in one of this rank's parts."""
        return min(self.device_batch, len(self.positions(0)))

    def positions(self, part: int) -> list[int]:
        share = np.array_split(np.arange(self.sampler.batch_size), self.ranks)[self.rank]
        return np.array_split(share, self.per_step)[part].tolist()

    def _first_seen_at(self, step: int) -> int:
        epoch_steps = self.sampler.epoch_steps
        epoch, position = divmod(step, epoch_steps)
        if not 0 < self.distinct_epochs <= epoch:
            return step
        order = np.random.default_rng([self.sampler.seed, REPLAY, epoch]).permutation(epoch_steps)
        return epoch % self.distinct_epochs * epoch_steps + int(order[position])

    def __getitem__(self, index: int) -> MicroBatch:
        step, part = self._first_seen_at(index // self.per_step), index % self.per_step
        chosen, positions, count = self.sampler.batch(step), self.positions(part), len(self.samples)
        key, examples, faults = f"{step} {part} {self.per_step}", [], []
        for position in positions:
            for further in range(min(count, 1 + may_be_skipped(count))):  # the next sample stands in for a broken one
                sample = self.samples[(chosen[position] + further) % count]
                seed_everything(self.sampler.seed, SAMPLE, step, position)
                try:
                    examples.append(self.example(sample))
                    break
                except FileError as error:  # raised in a worker, it would come back wrapped in a traceback
                    faults.append((sample.name, Problem(error.file, error.cause)))
            else:
                return MicroBatch(0, None, key, faults)
        seed_everything(self.sampler.seed, MIXING, step, positions[0])
        return MicroBatch(len(examples), self.collate(examples), key, faults)


def _unchanged(item: Any) -> Any:
    return item


def _leave_signals_to_the_run(_: int) -> None:
    """A signal to the whole process group would end the workers, and with them the step that is to be saved."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)


def load_batches(
    batches: MicroBatches, steps: range, workers: int | None, pin_memory: bool, skipped: Skipped
) -> Generator[MicroBatch, None, None]:
    """The micro-batches of `steps`, in order. Close it to end the workers."""
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=range(steps.start * batches.per_step, steps.stop * batches.per_step),
        num_workers=workers or 0,
        collate_fn=_unchanged,
        pin_memory=pin_memory,
        worker_init_fn=_leave_signals_to_the_run,
    )
    # A spawned worker runs the main script again. Ours need nothing from it, so they start without, and a script
    # with no main guard works.
    script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        items = iter(loader)
    finally:
        sys.modules["__main__"] = script
    try:
        for item in items:
            skipped.add(item.faults)
            if not item.images:
                file, cause = item.faults[0][1]
                raise FileError(file, f"{cause}. No image near it can be read either; restore them, and run this again")
            yield item
    finally:
        del items  # a traceback would keep it, and its workers, alive
