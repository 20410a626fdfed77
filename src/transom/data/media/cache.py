"""Images that lie inside one file, such as a video's frames, unpacked once so that any of them can be read at once."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from filelock import FileLock

from transom.errors import FileError
from transom.files import atomic_file, read_json, write_json

Span = tuple[int, int]  # offset and length


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "transom")


def _lengths(flat: Path, images: Callable[[], Iterable[bytes]]) -> list[int]:
    index = flat.with_suffix(".json")
    with suppress(OSError, FileError):
        if sum(lengths := read_json(index)) == flat.stat().st_size:
            flat.touch()  # `trim` goes by the last use
            return lengths
    for stale in flat.parent.glob(f"{flat.name.partition('-')[0]}-*"):
        stale.unlink()
    with atomic_file(flat) as copy:
        lengths = [copy.write(image) for image in images()]
    write_json(index, lengths)
    return lengths


def unpacked(
    folder: Path, file: str, images: Callable[[], Iterable[bytes]], choice: object = None
) -> tuple[str, list[Span]]:
    """A flat file in `folder` that holds the `images` of `file`, and where each lies in it.

    It is made again, in place of the old one, when `file` changes or the `choice` of its images does.
    """
    status = Path(file).stat()
    state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, *([] if choice is None else [choice]))
    keys = os.fsencode(Path(file).resolve()), repr(state).encode()
    place, version = (hashlib.sha256(key).hexdigest()[:20] for key in keys)
    flat = folder / f"{place}-{version}.images"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(folder / f"{place}.lock"):
        lengths = _lengths(flat, images)
    return str(flat), list(zip(accumulate(lengths, initial=0), lengths, strict=False))


def trim(folder: Path, limit: int, in_use: Iterable[str]) -> None:
    """Delete the flat files that were used longest ago, until `folder` holds at most `limit` bytes."""
    kept, total = set(map(Path, in_use)), 0
    with suppress(OSError):  # another process may be using or deleting one
        for flat in sorted(folder.glob("*.images"), key=lambda each: (each not in kept, -each.stat().st_mtime)):
            total += flat.stat().st_size
            if total > limit and flat not in kept:
                flat.unlink()
                flat.with_suffix(".json").unlink()
