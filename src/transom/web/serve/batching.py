"""One thread runs the model, on all the requests that are waiting for the same work."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any

# Many inputs -> an outcome for each, in order. Inputs are batched where their jobs are equal.
BatchWork = Callable[[list[Any]], Iterable[Any]]
# One input's long work. It calls the function that it is given between its steps.
LongWork = Callable[[Callable[[], None]], Any]

GATHER_SHARE, LONGEST_GATHER_SECONDS = 0.05, 0.1


class Batcher:
    """A batch is whatever arrived while the last one ran.

    Clients that were just answered tend to ask again at once. Without a short wait for them, a crowd would split
    for good into a batch of one and a batch of the rest. The wait is at most `GATHER_SHARE` of the last batch's time,
    and ends once the crowd is back, so a lone client never waits.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "transom-model")
        self._changed = threading.Condition()
        self._waiting: dict[BatchWork, dict[Future[Any], Any]] = {}
        self._in_hand = 0
        self._crowd = 0  # the most in hand since the last batch began
        self._gather_until = 0.0  # by `perf_counter`: on Windows, `monotonic` ticks only 64 times a second

    def submit(self, job: BatchWork, value: Any) -> Future[Any]:
        """The outcome for `value`. If it is cancelled in time, `value` is let go at once and never run."""
        future: Future[Any] = Future()
        future.add_done_callback(lambda done: self._forget(job, done))
        with self._changed:
            if job not in self._waiting:
                self._waiting[job] = {}
                self._thread.submit(self._run_waiting, job)
            self._waiting[job][future] = value
            self._in_hand += 1
            self._crowd = max(self._crowd, self._in_hand)
            self._changed.notify()
        return future

    def submit_long(self, work: LongWork) -> Future[Any]:
        """The outcome of `work`. Waiting batches run between its steps, and cancelling it ends it at the next one."""
        future: Future[Any] = Future()
        self._thread.submit(self._run_long, work, future)
        return future

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _forget(self, job: BatchWork, future: Future[Any]) -> None:
        with self._changed:
            self._waiting.get(job, {}).pop(future, None)
            self._in_hand -= 1

    def _run_waiting(self, job: BatchWork) -> None:
        with self._changed:
            if job not in self._waiting:  # it ran in a pause of long work
                return
            self._changed.wait_for(lambda: self._in_hand >= self._crowd, self._gather_until - time.perf_counter())
            waiting, self._crowd = self._waiting.pop(job), self._in_hand
        start = time.perf_counter()
        _run(job, {future: value for future, value in waiting.items() if future.set_running_or_notify_cancel()})
        end = time.perf_counter()
        self._gather_until = end + min(GATHER_SHARE * (end - start), LONGEST_GATHER_SECONDS)

    def _run_long(self, work: LongWork, future: Future[Any]) -> None:
        def pause() -> None:
            with self._changed:
                jobs = list(self._waiting)
            for job in jobs:
                self._run_waiting(job)
            if future.cancelled():
                raise CancelledError

        try:
            pause()
            outcome = work(pause)
        except Exception as error:
            if future.set_running_or_notify_cancel():
                future.set_exception(error)
        else:
            if future.set_running_or_notify_cancel():  # only now, since a running future cannot be cancelled
                future.set_result(outcome)


def _run(job: BatchWork, batch: dict[Future[Any], Any]) -> None:
    if not batch:
        return
    try:
        for future, outcome in zip(batch, job(list(batch.values())), strict=True):
            future.set_result(outcome)
    except Exception as error:
        for future in (future for future in batch if not future.done()):
            if len(batch) == 1:
                future.set_exception(error)
            else:  # one input's fault must not become its neighbours'
                _run(job, {future: batch[future]})
