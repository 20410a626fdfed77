"""A full `train` in a process of its own, while labelling goes on."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from itertools import count
from pathlib import Path
from typing import IO, Any

from transom.errors import InputError
from transom.web.label.saving.store import Store

_STEPS = re.compile(r"training (\d+)/(\d+)")
_LINES_SHOWN = 4


def _freeze(store: Store, folder: Path) -> None:
    """The labels as they are now. A label is only ever replaced whole, so a hard link keeps it and takes no room."""
    with store.lock:
        pairs = [(Path(entry.photo.file), entry.label_file) for entry in store.entries.values()]
        for file in [store.folder / store.layout.class_list, *(file for pair in pairs for file in pair)]:
            copy = folder / file.relative_to(store.folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(file, copy)
            except OSError:
                shutil.copyfile(file, copy)


class FullTraining:
    """Runs go beside LABELS, each with the labels that it read, so that its command can resume it."""

    def __init__(self, store: Store, flags: list[str]) -> None:
        self._store, self._flags, self._lock = store, ["--task", store.record.task, *flags], threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self._state: dict[str, Any] = {"state": "none"}
        self._started, self._minutes = 0.0, 0.0

    def is_running(self) -> bool:
        return self._state["state"] == "running"

    def status(self) -> dict[str, Any]:
        """A timed run's progress is by the clock, and another's by its steps."""
        if self.is_running() and self._minutes:
            return self._state | {"progress": min(1, (time.monotonic() - self._started) / 60 / self._minutes)}
        return self._state

    def start(self, minutes: float | None) -> None:
        with self._lock:
            if self.is_running():
                raise InputError("a run is already going")
            if len(self._store.entries) < 2:
                raise InputError("label a few images first")
            runs = self._store.folder.with_name(f"{self._store.folder.name}-runs")
            pairs = ((runs / str(number), runs / f"{number}-labels") for number in count(1))
            run, data = next(pair for pair in pairs if not any(map(Path.exists, pair)))
            _freeze(self._store, data)
            length = ["--minutes", f"{minutes:g}"] if minutes else []
            result = tempfile.TemporaryFile()  # noqa: SIM115 - `_follow` closes it
            self._started, self._minutes = time.monotonic(), minutes or 0
            self._process = subprocess.Popen(
                [sys.executable, "-m", "transom", "train", data, "--out", run, "--json", *self._flags, *length],
                stdin=subprocess.DEVNULL,
                stdout=result,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
            self._state = {"state": "running", "run": str(run), "progress": None, "lines": [], "stopped": False}
            self._follower = threading.Thread(target=self._follow, args=[self._process, result], daemon=True)
            self._follower.start()

    def _follow(self, process: "subprocess.Popen[str]", result: IO[bytes]) -> None:
        lines = deque[str](maxlen=_LINES_SHOWN)
        with process:
            for line in process.stderr or ():
                lines.append(line.strip())
                steps = _STEPS.match(line)
                self._state |= {"lines": list(lines)} | ({"progress": int(steps[1]) / int(steps[2])} if steps else {})
        with result:
            if process.returncode:
                self._state |= {"state": "stopped" if self._state["stopped"] else "failed"}
                return
            result.seek(0)
            scores = json.load(result)
        score = {"metric": scores["metric"], "value": scores[scores["metric"]], "interval": scores["interval"]}
        self._state |= {"state": "finished", "score": score, "lines": []}

    def stop(self) -> None:
        """`train` writes a checkpoint, and ends."""
        if self._process and self._process.poll() is None:
            self._state |= {"stopped": True}
            self._process.terminate()

    def close(self) -> None:
        self.stop()
        if self._process:
            self._follower.join()
