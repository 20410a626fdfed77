"""Writes that leave either the old thing or the new one, whenever the process dies."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import yaml
from filelock import FileLock, Timeout

from transom.errors import FileError

LOCK = ".lock"


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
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
    except ValueError as error:
        raise FileError(path, f"not valid JSON ({error})") from None


@contextmanager
def claim_folder(folder: Path, marker: str) -> Iterator[None]:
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
        yield


def read_yaml(path: Path) -> Any:
    """Lists, mappings and text only: no tag has any effect, and a class named `no` stays a word."""
    try:
        return yaml.load(path.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise FileError(path, f"not valid YAML ({' '.join(str(error).split())})") from None
