"""The folder that results go to. Runs and processes may share one, and none loses another's work or the user's."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from transom.data.listing import entries
from transom.errors import FileError
from transom.files import OwnFiles, file_digest, remove_partial_files
from transom.record import BEGUN

_NAMES = "names"  # in the record: the photo that each name stands for, and where that photo lay
_RUNNING = ".transom-{}.running"
_LONGEST_NAME = 255  # bytes, on nearly every file system


class _Unfinished(Exception):
    """Ends the writing of a file that must not take its place."""


def _fitted(stem: str, ending: str, patterns: Sequence[str]) -> str:
    """`stem` + `ending`, with as much of the stem as each pattern has room for."""
    room = _LONGEST_NAME - len(ending) - max(len(Path(pattern.format("")).name) for pattern in patterns)
    while len(os.fsencode(stem)) > room:
        stem = stem[:-1]
    return stem + ending


def photo_id(file: str | None, frame: int | None = None) -> str | None:
    """What a photo or a video's frame is known by, wherever its file lies."""
    digest = file and file_digest(file)
    return digest if frame is None or not digest else f"{digest}/{frame}"


class OutputFolder:
    """Its record says which photo has which name, so that a photo's new results replace its own old ones only."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise FileError(path, "is a file; give --out a folder")
        self.path, self.own = path, OwnFiles(path, "predict")
        self.record = self.own.record
        self.inputs: set[str] = set()  # real paths that must not be written to
        self.stopped = False  # the run ended before its last image
        self._lock = FileLock(path / ".transom-predict.lock")
        self._indexed: set[str] = set()
        self._names: dict[str | None, list[str]] = defaultdict(list)  # by photo; in version 1, by path
        self._taken: set[str] = set()  # in one letter case, as some file systems compare them
        self._counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    @contextmanager
    def held(self) -> Iterator[None]:
        """No other process writes here meanwhile, and the record is up to date."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock:
            self.record.refresh()
            yield

    def _clear_killed_runs(self) -> None:
        for marker in list(self.path.glob(_RUNNING.format("*"))):
            with suppress(Timeout):
                with FileLock(marker, timeout=0):
                    remove_partial_files(self.path, marker.stem.rpartition("-")[2])
                marker.unlink(missing_ok=True)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around all that a run writes. Its lock tells later runs whether its partial files are still in use."""
        marker = self.path / _RUNNING.format(self.own.writer)
        lock = FileLock(marker, thread_local=False)
        with self.held():
            self._clear_killed_runs()
            if not entries(self.path) and not any(self.path.glob(_RUNNING.format("*"))):
                self.record.erase()  # whoever empties the folder means to start again
            self.record.set(BEGUN, "results", True)  # until there is a journal, each refresh lists the folder
            lock.acquire()
        try:
            yield
        finally:
            with self.held():
                lock.release()
                marker.unlink(missing_ok=True)

    def paths(self, name: str, patterns: Iterable[str]) -> list[Path]:
        return [self.path / pattern.format(name) for pattern in patterns]

    def inner(self, file: str | Path) -> Path | None:
        """Where `file` lies within this folder, if it does. A link counts where it lies."""
        for top, place in (
            (os.path.abspath(self.path), Path(os.path.abspath(file))),  # noqa: PTH100
            (os.path.realpath(self.path), Path(os.path.realpath(Path(file).parent), Path(file).name)),
        ):
            if place.is_relative_to(top):
                return place.relative_to(top)
        return None

    def without_copies(self, searched: Path, files: list[str]) -> list[str]:
        """`files` less earlier runs' copies of images, unless the search began among those copies."""
        if self.inner(searched) not in (None, Path()):
            return files
        self.record.refresh()  # another process may have just written some
        return [file for file in files if not ((inner := self.inner(file)) and self.own.wrote(self.path / inner))]

    def _index_new_names(self) -> None:
        names = self.record[_NAMES]
        for name in list(itertools.takewhile(lambda name: name not in self._indexed, reversed(names)))[::-1]:
            self._indexed.add(name)
            self._taken.add(name.casefold())
            self._names[names[name]["photo"] or names[name]["path"]].append(name)

    def _earlier_names(self, stem: str, photo: str | None, path: str | None) -> Iterator[str]:
        """Those that the photo has had at this path, or else under this stem at a path that it has left."""
        if not photo:
            return
        known = self.record[_NAMES]
        names = [name for name in self._names[photo] + self._names[path] if known[name]["photo"] in (photo, None)]
        yield from (name for name in names if known[name]["path"] == path)
        for name in names:
            file = known[name]["path"].rpartition("/")[0] if "/" in photo else known[name]["path"]
            if name.startswith(stem[:32]) and file_digest(file) != photo.partition("/")[0]:
                yield name

    def name_for(
        self,
        stem: str,
        file: str | None,
        patterns: Sequence[str],
        frame: int | None = None,
        is_free: Callable[[str], bool] = lambda _: True,
    ) -> str:
        """The name that the content of `file` has had here, or else the first like `stem` that no pattern has."""
        photo, path = photo_id(file, frame), file if frame is None or not file else f"{file}/{frame}"
        with self.held():
            self._index_new_names()
            earlier = (name for name in self._earlier_names(stem, photo, path) if self._is_usable(name, patterns))
            name = next(filter(is_free, itertools.chain(earlier, self._new_names(stem, patterns))))
            if name in self._indexed and name not in self._names[photo]:
                self._names[photo].append(name)
            self.record.set(_NAMES, name, {"photo": photo, "path": path})
        return name

    def _is_usable(self, name: str, patterns: Sequence[str]) -> bool:
        reals = map(os.path.realpath, self.paths(name, patterns))
        return name == _fitted(name, "", patterns) and self.inputs.isdisjoint(reals)

    def _new_names(self, stem: str, patterns: Sequence[str]) -> Iterator[str]:
        for count in self._counters[stem]:
            name = _fitted(stem, f"-{count}" if count > 1 else "", patterns)
            if name.casefold() not in self._taken and not any(map(os.path.lexists, self.paths(name, patterns))):
                yield name

    @contextmanager
    def open(self, path: Path) -> Iterator[IO[bytes]]:
        """A file of a whole video. If the run is stopped, it does not replace the one that is there."""
        with suppress(_Unfinished), self.own.open(path) as file:
            yield file
            if self.stopped and path.exists():
                raise _Unfinished

    def check_shared(self, name: str) -> None:
        """Refuse early what `rewrite` would."""
        if os.path.lexists(self.path / name):
            with self.held():
                self.own.check(self.path / name)

    @contextmanager
    def rewrite(self, name: str) -> Iterator[IO[bytes]]:
        """The next version of a file that holds many images' results. No other process writes it meanwhile."""
        with self.held(), self.own.open(self.path / name) as file:
            yield file
