"""The folder that `eval` or `explain` writes to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from transom.files import OwnFiles, lock_folder


@contextmanager
def output_folder(folder: Path, verb: str) -> Iterator[OwnFiles]:
    """Hold a folder that is new, empty or `verb`'s own."""
    with lock_folder(folder, f".{verb}"):
        (folder / f".{verb}").touch()
        yield OwnFiles(folder, verb)
