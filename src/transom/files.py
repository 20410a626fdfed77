"""Writes that leave either the old thing or the new one, whenever the process dies."""

import hashlib
import json
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import yaml
from filelock import FileLock, Timeout

from transom.errors import FileError
from transom.record import Record

LOCK = ".lock"
_MOST_SETTINGS = 100_000
_PARTIAL = ".transom-{}.partial"
_PATIENCE_SECONDS = 5


def _patiently(move: Callable[[Path], object], to: Path, path: Path) -> None:
    """Windows moves or replaces no `path` that is open, and virus scanners and other readers hold one for a moment."""
    gives_up_at = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            move(to)
            return
        except PermissionError:
            if os.name != "nt":
                raise
            if time.monotonic() > gives_up_at:
                raise FileError(path, "is open in another program, or read-only; close it, and try again") from None
            time.sleep(0.05)


@contextmanager
def atomic_file(path: Path, writer: str = "") -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on disk. Of two writers, the last to end wins."""
    partial = path.with_name(_PARTIAL.format(writer + secrets.token_hex(8)))
    try:
        with partial.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _patiently(partial.replace, path, path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path, writer: str = "") -> None:
    """Those that a killed `writer` left, or any writer."""
    for partial in folder.rglob(_PARTIAL.format(f"{writer}*")):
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


def path_from(root: str | Path, path: str | Path) -> str:
    """With forward slashes. On Windows, a path on another drive can only be given whole."""
    try:
        return os.path.relpath(path, root).replace(os.sep, "/")
    except ValueError:
        return Path(path).absolute().as_posix()


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


@lru_cache(4096)
def _file_digest(path: str, *_version: int) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def file_digest(path: str | Path) -> str | None:
    """`digest_of` a file's content, or `None` where it cannot be read."""
    try:
        status = Path(path).stat()
        return _file_digest(str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        return None


class OwnFiles:
    """Files under `folder` that `verb` writes. It replaces those that are still as it wrote them, and no other.

    The folder's record holds a digest of each file's content and its name within the folder, so this serves any
    format, and still holds when the folder is renamed or copied.
    """

    def __init__(self, folder: Path, verb: str, record: Record | None = None) -> None:
        self.folder, self.verb, self.record = folder, verb, record or Record(folder)
        self.writer = secrets.token_hex(4)  # in the names of its partial files
        self._kind = f"files of {verb}"

    def _digest(self, path: Path, file: Any) -> str:
        name = os.fsencode(path.relative_to(self.folder).as_posix())
        return hashlib.file_digest(file, lambda: hashlib.sha256(name)).hexdigest()[:32]

    def _listed_digest(self, path: Path) -> str | None:
        if not (self.record[self._kind] and path.is_relative_to(self.folder) and path.is_file()):
            return None
        with path.open("rb") as file:
            digest = self._digest(path, file)
        return digest if digest in self.record[self._kind] else None

    def wrote(self, path: Path) -> bool:
        return self._listed_digest(path) is not None

    def check(self, path: Path) -> None:
        """Refuse a `path` that holds anything else. Call it before long work too, to refuse early."""
        if not os.path.lexists(path) or self.wrote(path):
            return
        self.record.refresh()  # another process may have just written it
        if not self.wrote(path):
            raise FileError(path, f"is not as `{self.verb}` left it, so it is kept; move it, or choose another name")

    @contextmanager
    def open(self, path: Path) -> Iterator[IO[bytes]]:
        self.check(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path, self.writer) as file:
            yield file
            self.check(path)  # it may have been edited meanwhile
            file.seek(0)
            earlier, digest = self._listed_digest(path), self._digest(path, file)
            self.record.set(self._kind, digest, True)  # before the file takes its place, so that it is never unlisted
        if earlier and earlier != digest:  # whoever brings that content back has made it their own
            self.record.set(self._kind, earlier, None)

    def write(self, path: Path, content: bytes) -> None:
        with self.open(path) as file:
            file.write(content)

    def move(self, path: Path, to: Path) -> None:
        """Rename one of these files, to a name that is free."""
        to.parent.mkdir(parents=True, exist_ok=True)
        with path.open("rb") as file:
            self.record.set(self._kind, self._digest(to, file), True)
        earlier = self._listed_digest(path)
        _patiently(path.rename, to, path)
        self.record.set(self._kind, str(earlier), None)


@contextmanager
def hold_folder(folder: Path, is_ours: bool) -> Iterator[None]:
    """Hold `folder` against other processes. It must be new, empty, or ours."""
    if folder.is_file():
        raise FileError(folder, "is a file; give --out a folder")
    folder.mkdir(parents=True, exist_ok=True)
    if not is_ours and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise FileError(folder, "already holds other files; choose a new or empty folder for --out")
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=6)  # a killed run's loader workers linger for 5 seconds
    except Timeout:
        raise FileError(folder, "another process is writing here; wait for it, or choose another --out") from None
    with lock:
        remove_partial_files(folder)
        yield


@contextmanager
def lock_folder(folder: Path, marker: str) -> Iterator[None]:
    """`hold_folder`, for one that is ours if it holds the file `marker`."""
    with hold_folder(folder, (folder / marker).exists()):
        yield


class _TextLoader(yaml.BaseLoader):
    """Every value is text, but for a `null` or `~` that stands without quotes."""


_TextLoader.add_implicit_resolver("!null", re.compile("(null|~)$"), list("n~"))
_TextLoader.add_constructor("!null", lambda *_: None)


def read_yaml(path: Path) -> Any:
    """Lists, mappings, text and null only: no tag has any effect, and a class named `no` stays a word."""
    try:
        return yaml.load(path.read_bytes(), _TextLoader)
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
