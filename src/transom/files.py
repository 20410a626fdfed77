"""Writes that leave either the old thing or the new one, whenever the process dies."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import yaml
from filelock import FileLock, Timeout

from transom.errors import FileError

LOCK = ".lock"
_MOST_SETTINGS = 100_000
_PARTIAL = ".transom-{}.partial"


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on disk. Of two writers, the last to end wins."""
    partial = path.with_name(_PARTIAL.format(secrets.token_hex(8)))
    try:
        with partial.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_atomically(path, json.dumps(value, indent=indent).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"not valid JSON ({error})") from None


class OwnFiles:
    """Files under `folder` that `verb` writes. It replaces those that are still as it wrote them, and no other.

    A hidden list in the folder holds a digest of each file's name and content, so this serves any format.
    """

    def __init__(self, folder: Path, verb: str) -> None:
        self.folder, self.verb, self._list = folder, verb, folder / f".transom-{verb}"
        self._known = set(self._list.read_bytes().split()) if self._list.is_file() else set()

    def _digest(self, path: Path, file: Any) -> bytes:
        name = os.fsencode(path.relative_to(self.folder).as_posix())
        return hashlib.file_digest(file, lambda: hashlib.sha256(name)).hexdigest()[:32].encode()

    def wrote(self, path: Path) -> bool:
        if not (self._known and path.is_file()):
            return False
        with path.open("rb") as file:
            return self._digest(path, file) in self._known

    def check(self, path: Path) -> None:
        """Refuse a `path` that holds anything else. Call it before long work too, to refuse early."""
        if os.path.lexists(path) and not self.wrote(path):
            raise FileError(path, f"is not as `{self.verb}` left it, so it is kept; move it, or choose another name")

    @contextmanager
    def open(self, path: Path) -> Iterator[IO[bytes]]:
        self.check(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as file:
            yield file
            file.seek(0)
            self._known.add(digest := self._digest(path, file))
            with self._list.open("ab") as listed:  # before the file takes its place, so that it is never unlisted
                listed.write(digest + b"\n")

    def write(self, path: Path, content: bytes) -> None:
        with self.open(path) as file:
            file.write(content)


@contextmanager
def lock_folder(folder: Path, marker: str) -> Iterator[None]:
    """Hold `folder` against other processes. It must be new, empty, or ours, as the file `marker` shows."""
    if folder.is_file():
        raise FileError(folder, "is a file; give --out a folder")
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / marker).exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise FileError(folder, "already holds other files; choose a new or empty folder for --out")
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=6)  # a killed run's loader workers linger for 5 seconds
    except Timeout:
        raise FileError(folder, "another process is writing here; wait for it, or choose another --out") from None
    with lock:
        for left_by_a_kill in folder.rglob(_PARTIAL.format("*")):
            left_by_a_kill.unlink()
        yield


def read_yaml(path: Path) -> Any:
    """Lists, mappings and text only: no tag has any effect, and a class named `no` stays a word."""
    try:
        return yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise FileError(path, f"not valid YAML ({' '.join(str(error).split())})") from None


def parse_settings(text: str | bytes) -> Any:
    """YAML with its types, or a `ValueError`. A few lines of aliases can stand for any number of values."""
    try:
        values = [yaml.safe_load(text)]
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(" ".join(str(error).split())) from None
    for value in values:
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
        if len(values) > _MOST_SETTINGS:
            raise ValueError(f"it holds more than {_MOST_SETTINGS} values, counting its aliases")
    return values[0]
