"""A folder of unlabelled photos."""

import random
from pathlib import Path

from transom.console import log
from transom.data.images import decode
from transom.data.listing import walk
from transom.errors import FileError


def split_photos(folder: Path) -> tuple[list[str], list[str]]:
    """The readable photos to fit on, and a tenth of them, at most 300, set aside."""
    if not folder.is_dir():
        raise FileError(folder, "is not a folder; give --photos a folder of photos")
    files = []
    for file in walk(folder):
        try:
            decode(file)
            files.append(file)
        except FileError as error:
            log.warning("skipped %s", error)
    if len(files) < 2:
        raise FileError(folder, f"holds {len(files)} readable photos; a graft needs 2, and a good one thousands")
    random.Random(0).shuffle(files)
    aside = min(300, max(1, len(files) // 10))
    return files[aside:], files[:aside]
