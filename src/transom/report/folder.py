"""The folder that `eval` or `explain` writes to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from transom.files import OwnFiles, hold_folder
from transom.record import REPORT_OF, Record


@contextmanager
def output_folder(folder: Path, verb: str) -> Iterator[OwnFiles]:
    """Hold a folder that is new, empty or `verb`'s own."""
    with hold_folder(folder, is_ours=verb in Record(folder)[REPORT_OF]):
        files = OwnFiles(folder, verb)
        files.record.set(REPORT_OF, verb, True)
        yield files
