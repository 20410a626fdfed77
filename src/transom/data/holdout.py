"""A validation split for data that has none."""

import hashlib
from collections import Counter, defaultdict

from transom.data.dataset import DataSet, Sample
from transom.errors import FileError

SHARE, AT_MOST = 0.2, 2000


def _strata(samples: list[Sample]) -> list[int]:
    """Each sample's class, or the rarest class among its objects."""
    counts = Counter(each.label for sample in samples for each in sample.objects)
    return [min((each.label for each in s.objects), key=counts.__getitem__, default=s.label) for s in samples]


def _choose(keys: list[str], strata: list[int], seed: int) -> set[str]:
    groups, placed = defaultdict(list), set()
    for key, stratum in zip(keys, strata, strict=True):
        if key not in placed:
            placed.add(key)
            groups[stratum].append(key)
    share, chosen = min(SHARE, AT_MOST / len(keys)), set()
    for group in groups.values():
        group.sort(key=lambda key: hashlib.sha256(f"{seed} {key}".encode()).digest())
        chosen.update(group[: min(len(group) - 1, max(1, round(share * len(group))))])
    return chosen


def hold_out(data: DataSet, seed: int) -> None:
    """Move a stratified share of the training images to "val". Copies of one file stay on one side."""
    samples = data.splits["train"]
    keys, strata = [sample.digest for sample in samples], _strata(samples)
    chosen = _choose(keys, strata, seed)
    if not chosen and data.task != "classify":  # an image with a class of its own can still be spared
        chosen = _choose(keys, [0] * len(keys), seed)
    if not chosen:
        raise FileError(data.root, "has too few different images to set any aside; add more, or a val split")
    data.set_aside(chosen)
