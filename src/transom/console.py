"""Progress and warnings, on standard error."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from transom.errors import plain

_LOG_LINE_SECONDS = 20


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
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1, note="")`. A terminal gets a bar; a log file gets a line now and then."""
    console = Console(stderr=True)
    shown = console.is_terminal and is_main_rank() and log.isEnabledFor(logging.INFO)
    columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "{task.description}"
    first, started, logged = done, time.monotonic(), time.monotonic()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task("", total=total, completed=done)

    def advance(amount: int = 1, note: str = "") -> None:
        nonlocal done, logged
        done, now = done + amount, time.monotonic()
        if shown:
            bar.update(task, completed=done, description=note)
        elif now - logged > _LOG_LINE_SECONDS:
            left = timedelta(seconds=round((now - started) / (done - first) * (total - done)))
            log.info("%s %d/%d, %s left %s", title, done, total, left, note)
            logged = now

    if shown:
        bar.start()
    try:
        yield advance
    finally:
        if shown:
            bar.stop()
