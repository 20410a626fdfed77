"""The folder that `eval` or `explain` writes to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from transom.files import OwnFiles, claim_folder


@contextmanager
def output_folder(folder: Path, verb: str) -> Iterator[OwnFiles]:
    """Hold a folder that is new, empty or `verb`'s own."""
    with claim_folder(folder, f".{verb}"):
        (folder / f".{verb}").touch()
        yield OwnFiles(folder, verb)
