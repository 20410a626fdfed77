"""Background work, in steps that are short enough for more urgent work to come between them."""

import threading
from collections.abc import Callable, Iterator, Sequence

Steps = Iterator[None]


class Chore:
    """`work` is done again whenever `needs` gives something new other than `None`. Work that fails stays due."""

    def __init__(self, needs: Callable[[], object], work: Callable[[], Steps | None]) -> None:
        self._needs, self._work = needs, work
        self._met: object = None
        self._steps: Steps | None = None

    def __call__(self) -> bool:
        """Take a step, if one is due."""
        if self._steps is None:
            if (needs := self._needs()) is None or needs == self._met:
                return False
            self._steps = self._run(needs)
        steps, self._steps = self._steps, None
        for _ in steps:
            self._steps = steps
            break
        return True

    def _run(self, needs: object) -> Steps:
        yield from self._work() or ()
        self._met = needs


class Worker:
    """A thread that always takes a step of the first of `chores` that has one. It rests until it is woken."""

    def __init__(
        self, chores: Sequence[Callable[[], bool]], wake: threading.Event, on_error: Callable[[Exception], None]
    ) -> None:
        self._chores, self._wake, self._on_error = chores, wake, on_error
        self._resting = self._closing = False
        self._thread = threading.Thread(target=self._work, name="transom-label", daemon=True)

    @property
    def idle(self) -> bool:
        return not self._wake.is_set() and self._resting

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join()

    def _work(self) -> None:
        while True:
            self._resting = False
            self._wake.clear()
            if self._closing:
                return
            if not any(map(self._step, self._chores)):
                self._resting = True
                self._wake.wait()

    def _step(self, chore: Callable[[], bool]) -> bool:
        try:
            return chore()
        except Exception as error:  # labelling must go on without the model
            self._on_error(error)
            return False
