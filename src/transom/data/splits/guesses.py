"""Which of a model's unchecked guesses may train. `benchmarks/splits/guesses.py` measures the choice."""

from functools import cache
from pathlib import Path

import numpy as np

from transom.console import log
from transom.data.dataset import DataSet
from transom.data.labels.origin import CONFIRMED
from transom.data.listing import folder_of
from transom.data.splits.split import Split
from transom.record import Record, record_files

_ENOUGH_CHECKED = 0.25  # of the training images


def _harmful(split: Split) -> np.ndarray:
    """Guesses from a folder where a person confirms the right ones, if enough is checked to learn more without them.

    In any other folder, a guess that is left may well have been looked at and found right.
    """

    @cache
    def confirms(folder: Path) -> bool:
        if record_files(folder):
            return bool(Record(folder)[CONFIRMED])
        return folder != folder.parent and confirms(folder.parent)

    train = split.names == "train"
    if (train & ~split.guessed).sum() < _ENOUGH_CHECKED * train.sum():
        return split.nothing
    return np.array([each.guessed and confirms(Path(folder_of(each.file)).absolute()) for each in split.samples])


def without_needless_guesses(data: DataSet, identities: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Take the guesses that would do harm out of `data`, and give the identities of the images that are left."""
    guessed = np.array([sample.guessed for name in identities for sample in data.splits[name]])
    if guessed.all() or not guessed.any():
        return identities
    split = Split(data, identities, [])  # with no memory, so that a resumed run finds the same ones
    split.search(min(guessed, ~guessed, key=np.sum))
    labelled_too = guessed & split.with_copies(~guessed)
    if labelled_too.any():
        log.info("not used: the guesses for %d photos that a person has labelled too", labelled_too.sum())
    harmful = _harmful(split) & ~labelled_too
    if harmful.any():
        data.left_out["guessed"] = int(harmful.sum())
        log.info("%d guesses do not train, since others were confirmed and these were not", harmful.sum())
    kept = {name: (split.names == name) & ~labelled_too & ~harmful for name in identities}
    data.splits |= {name: split.pick(rows) for name, rows in kept.items()}
    return {name: split.identities[rows] for name, rows in kept.items()}
