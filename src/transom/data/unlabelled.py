"""Folders of photos without labels, for a model to learn its parent's answers on."""

from collections.abc import Sequence
from pathlib import Path

from transom.data.dataset import DataSet, Sample
from transom.data.listing import walk
from transom.data.media.scan import scan
from transom.data.splits.memory import Memory, distinct
from transom.data.splits.split import Split
from transom.data.splits.validation import spare_validation


def load_unlabelled(
    folders: Sequence[Path], memory: Memory, seed: int, *, bands: Sequence[int] | None = None, hold_out: bool
) -> DataSet:
    """Its "train" has no copy of a photo that validates the model of `memory`, and its `seen` is the child's.

    With `hold_out` it has a "val" too: those photos, or else a tenth of all, with their copies.
    """
    files = dict.fromkeys(file for folder in folders for file in walk(folder))
    data = DataSet(folders[0], "classes", "photos", [], {"train": list(map(Sample, files))})
    data.bands = tuple(bands) if bands else None
    identities = scan(data, "train", known=distinct(memory.trained, memory.validation))
    spare_validation(Split(data, {"train": identities}, [memory]), seed, hold_out)
    return data
