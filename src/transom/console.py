"""Progress and warnings, on standard error."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from transom.errors import plain

_LOG_LINE_SECONDS = 20

# When the `transom` command began, by `time.monotonic`: importing PyTorch takes seconds of a run's minutes.
command_started: ContextVar[float] = ContextVar("command_started")

Advance = Callable[..., None]  # advance(amount=1, note="", new_total=None)


class _Stderr(logging.Handler):
    """One line for each message. Messages hold users' names, which must not act on the terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        if is_main_rank():
            print(plain(self.format(record)), file=sys.stderr, flush=True)


log = logging.getLogger("transom")
log.addHandler(_Stderr())
log.setLevel(logging.INFO)
log.propagate = False


def is_main_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def _bar(title: str, total: int | None, done: int) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "{task.description}"
    # Results that go to the same terminal are printed above the bar; piped ones stay in their pipe.
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task("", total=total, completed=done)
        yield lambda amount=1, note="", new_total=None: bar.update(
            task, advance=amount, description=note, total=new_total
        )


def _lines(title: str, total: int | None, first: int) -> Advance:
    done, started, logged = first, time.monotonic(), time.monotonic()

    def advance(amount: int = 1, note: str = "", new_total: int | None = None) -> None:
        nonlocal done, logged, total
        done, total, now = done + amount, new_total or total, time.monotonic()
        if now - logged < _LOG_LINE_SECONDS:
            return
        logged = now
        if total is None:
            log.info("%s %d %s", title, done, note)
        else:
            left = timedelta(seconds=round((now - started) / (done - first) * (total - done)))
            log.info("%s %d/%d, %s left %s", title, done, total, left, note)

    return advance


@contextmanager
def progress(title: str, total: int | None, done: int = 0) -> Iterator[Advance]:
    """Yield `advance(amount=1, note="", new_total=None)`. A terminal gets a bar, and a log file a few lines."""
    if sys.stderr.isatty() and is_main_rank() and log.isEnabledFor(logging.INFO):
        with _bar(title, total, done) as advance:
            yield advance
    else:
        yield _lines(title, total, done)


def rough_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(2, seconds):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:.1f} hours"
