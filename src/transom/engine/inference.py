"""Running a model over any number of images: in order, in bounded memory, and on all cores.

Each worker thread takes a whole batch from its files to its answers. On a CPU that beats spreading every operation
over the cores. On a GPU the workers decode ahead, and take turns on the device.
"""

import contextvars
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from functools import cache
from typing import Any, TypeVar

import torch

from transom.errors import InputError

Item = TypeVar("Item")
Output = TypeVar("Output")

CPU = torch.device("cpu")
_MAX_WORKERS = 8  # each holds a batch in memory, and more would queue for Python's lock
_GPU_BATCH_FACTOR = 4


@cache
def _pool(workers: int, cores: int) -> ThreadPoolExecutor:
    """Threads that share PyTorch's cores between them. They are kept, since each warms caches of its own."""
    pool, started = ThreadPoolExecutor(workers, "transom"), threading.Barrier(workers + 1)

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first query resets its count, so it must come first
        torch.set_num_threads(max(1, cores // workers))
        started.wait()

    try:
        for _ in range(workers):
            pool.submit(take_share)
        started.wait()
    except BaseException:
        started.abort()
        raise
    finally:
        torch.set_num_threads(cores)  # the count is each thread's own, but new threads inherit the last one set
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the threads


def worker_count() -> int:
    cores = torch.get_num_threads()
    return cores // -(-cores // _MAX_WORKERS)


def map_ahead(work: Callable[[Item], Output], items: Iterable[Item], workers: int) -> Iterator[Output]:
    """`map` on threads. `items` is read on the caller's thread, at most `workers` items ahead of the one given back."""
    if workers < 2:
        yield from map(work, items)
        return
    pool, pending = _pool(workers, torch.get_num_threads()), deque[Future[Output]]()
    try:
        for item in items:
            pending.append(pool.submit(contextvars.copy_context().run, work, item))
            while pending and (pending[0].done() or len(pending) > workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([each for each in pending if not each.cancel()])  # so that no work outlives its caller


def _batch_sizes(largest: int, workers: int, total: int | None) -> Iterator[int]:
    """Batches shrink towards a known end, so that workers finish together.

    A source of unknown length may be live, so its batches start at one image and grow to only half the size.
    """
    if total is None:
        yield from (min(-(-largest // 2), 1 + index // workers) for index in itertools.count())
        return
    while True:
        size = max(1, min(largest, -(-total // workers)))
        yield from [size] * workers
        total -= size * workers


def _batches(items: Iterable[Item], sizes: Iterator[int]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, next(sizes))):
        yield batch


def infer(
    items: Iterable[Item],
    prepare: Callable[[Item], Any],
    compute: Callable[[list[Any]], Sequence[Any]],
    finish: Callable[[Item, Any], Output],
    *,
    batch_size: int,
    device: torch.device,
    total: int | None = None,
    threaded: bool = True,
) -> Iterator[Output | InputError]:
    """For each item in order, `finish(item, its part of compute(batch))`, or the error that `prepare` raised for it.

    `batch_size` is what suits a CPU. `total` is the number of items, where that is known.
    """
    on_cpu = device.type == "cpu"
    turn = nullcontext() if on_cpu else threading.Lock()
    workers = min(worker_count() if on_cpu else max(2, worker_count()), total or _MAX_WORKERS) if threaded else 1

    def attempt(item: Item) -> Any:
        try:
            return prepare(item)
        except InputError as error:
            return error

    @torch.no_grad()
    def work(batch: list[Item]) -> list[Output | InputError]:
        prepared = [attempt(item) for item in batch]
        readable = [each for each in prepared if not isinstance(each, InputError)]
        with turn:
            outputs = iter(compute(readable) if readable else ())
        pairs = zip(batch, prepared, strict=True)
        return [each if isinstance(each, InputError) else finish(item, next(outputs)) for item, each in pairs]

    sizes = _batch_sizes(batch_size if on_cpu else _GPU_BATCH_FACTOR * batch_size, workers, total)
    for outcomes in map_ahead(work, _batches(items, sizes), workers):
        yield from outcomes
