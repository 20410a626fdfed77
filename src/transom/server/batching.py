"""One thread runs the model, on all the requests that are waiting for the same work."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

# Many inputs -> an outcome for each, in order. Inputs are batched where their jobs are equal.
Job = Callable[[list[Any]], Iterable[Any]]


class Batcher:
    """It never waits for a batch to fill: a batch is whatever arrived while the last one ran."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "transom-model")
        self._lock = threading.Lock()
        self._waiting: dict[Job, dict[Future[Any], Any]] = {}

    def submit(self, job: Job, value: Any) -> Future[Any]:
        """The outcome for `value`. If it is cancelled in time, `value` is let go at once and never run."""
        future: Future[Any] = Future()
        with self._lock:
            if job not in self._waiting:
                self._waiting[job] = {}
                self._thread.submit(self._run_waiting, job)
            self._waiting[job][future] = value
        future.add_done_callback(lambda _: self._forget(job, future))
        return future

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _forget(self, job: Job, future: Future[Any]) -> None:
        with self._lock:
            self._waiting.get(job, {}).pop(future, None)

    def _run_waiting(self, job: Job) -> None:
        with self._lock:
            waiting = self._waiting.pop(job)
        if batch := {future: value for future, value in waiting.items() if future.set_running_or_notify_cancel()}:
            _run(job, batch)


def _run(job: Job, batch: dict[Future[Any], Any]) -> None:
    try:
        for future, outcome in zip(batch, job(list(batch.values())), strict=True):
            future.set_result(outcome)
    except Exception as error:
        for future in (future for future in batch if not future.done()):
            if len(batch) == 1:
                future.set_exception(error)
            else:  # one input's fault must not become its neighbours'
                _run(job, {future: batch[future]})
