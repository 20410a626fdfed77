"""Folders of unlabelled photos."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from transom.console import log, progress
from transom.data.dataset import Sample
from transom.data.listing import walk
from transom.data.media.images import decode
from transom.errors import FileError

T = TypeVar("T")


def _fault(file: str) -> FileError | None:
    try:
        decode(file)
    except FileError as error:
        return error.with_traceback(None)
    return None


def readable_photos(folder: Path) -> list[Sample]:
    if not folder.is_dir():
        raise FileError(folder, "is not a folder; give --photos a folder of photos")
    files, photos = list(walk(folder)), []
    with ThreadPoolExecutor(4) as pool, progress("checking photos", len(files)) as advance:
        for file, fault in zip(files, pool.map(_fault, files), strict=True):
            if fault:
                log.warning("warning: %s (skipped)", fault)
            else:
                photos.append(Sample(file))
            advance()
    if len(photos) < 2:
        raise FileError(folder, f"holds {len(photos)} readable photos; a graft needs 2, and a good one thousands")
    return photos


def set_aside(photos: Sequence[T]) -> tuple[list[T], list[T]]:
    """The photos to fit on, and a tenth of them, at most 300, to measure on."""
    shuffled = list(photos)
    random.Random(0).shuffle(shuffled)
    aside = min(300, max(1, len(shuffled) // 10))
    return shuffled[aside:], shuffled[:aside]
