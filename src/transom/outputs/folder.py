"""The folder that results go to. Runs and processes may share one, and none loses another's work or the user's."""

import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from filelock import FileLock

from transom.errors import FileError
from transom.files import OwnFiles

IMAGES = "images"
_VERB = "predict"
_LONGEST_NAME = 255  # bytes, on nearly every file system


def _fitted(stem: str, ending: str, patterns: Sequence[str]) -> str:
    """`stem` + `ending`, with as much of the stem as each pattern has room for."""
    room = _LONGEST_NAME - len(ending) - max(len(Path(pattern.format("")).name) for pattern in patterns)
    while len(os.fsencode(stem)) > room:
        stem = stem[:-1]
    return stem + ending


class OutputFolder:
    """A hidden list says which image has which name, so that an image's new results replace its old ones only."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise FileError(path, "is a file; give --out a folder")
        self.path, self.own = path, OwnFiles(path, _VERB)
        self.inputs: set[str] = set()  # real paths that must not be written to
        self._lock = FileLock(path / f".transom-{_VERB}.lock")
        self._list, self._listed = path / f".transom-{_VERB}.names", 0
        self._names: dict[str, str] = {}  # source -> name
        self._taken: set[str] = set()  # in one letter case, as some file systems compare them
        self._copies: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def _held(self) -> AbstractContextManager[object]:
        self.path.mkdir(parents=True, exist_ok=True)
        return self._lock

    def paths(self, name: str, patterns: Iterable[str]) -> list[Path]:
        return [self.path / pattern.format(name) for pattern in patterns]

    def among_images(self, file: str | Path) -> Path | None:
        """Where `file` lies within this folder's `images`, if it does. A link counts where it lies."""
        place, images = Path(os.path.realpath(Path(file).parent), Path(file).name), (self.path / IMAGES).resolve()
        return place.relative_to(images) if place.is_relative_to(images) else None

    def is_copy(self, searched: Path, file: str) -> bool:
        """Whether `file` is an earlier run's copy of an image, met in a search that began outside those copies."""
        inner = self.among_images(file)
        return bool(inner and not self.among_images(searched / "any") and self.own.wrote(self.path / IMAGES / inner))

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(name.casefold() for name in names)

    def name_for(self, stem: str, source: str | None, patterns: Sequence[str]) -> str:
        """The name that `source` has had here, or else the first like `stem` for which no pattern is a file."""
        with self._held(), self._list.open("a+b") as listed:
            listed.seek(self._listed)
            for line in listed:
                name, owner = json.loads(line)
                self._names[owner] = name
                self.reserve([name])
            self._listed = listed.tell()
            name = source and self._names.get(source)
            if not name or not self._is_usable(name, patterns):
                name = self._free_name(stem, patterns)
                listed.write(json.dumps([name, source]).encode() + b"\n")
        return name

    def _is_usable(self, name: str, patterns: Sequence[str]) -> bool:
        reals = map(os.path.realpath, self.paths(name, patterns))
        return name == _fitted(name, "", patterns) and self.inputs.isdisjoint(reals)

    def _free_name(self, stem: str, patterns: Sequence[str]) -> str:
        names = (_fitted(stem, f"-{copy}" * (copy > 1), patterns) for copy in self._copies[stem])
        unclaimed = (name for name in names if name.casefold() not in self._taken)
        return next(name for name in unclaimed if not any(map(os.path.lexists, self.paths(name, patterns))))

    def pin(self, name: str, content: bytes) -> None:
        """Write a file that gives the folder's labels their meaning, and so may never change."""
        path = self.path / name
        with self._held():
            if not os.path.lexists(path):
                self.own.write(path, content)
            elif path.read_bytes() != content:
                raise FileError(path, "does not list this model's classes, so it is kept; choose another --out")

    def check_shared(self, name: str) -> None:
        """Refuse early what `rewrite` would. The record is read afresh, since another process may have added to it."""
        if os.path.lexists(self.path / name):
            with self._held():
                OwnFiles(self.path, _VERB).check(self.path / name)

    @contextmanager
    def rewrite(self, name: str) -> Iterator[IO[bytes]]:
        """The next version of a file that holds many images' results. No other process writes it meanwhile."""
        with self._held(), OwnFiles(self.path, _VERB).open(self.path / name) as file:
            yield file
