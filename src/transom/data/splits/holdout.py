"""A validation split for data that has none."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection

from transom.data.dataset import DataSet, Problem, Sample
from transom.data.splits.copies import Likeness, group_copies
from transom.errors import FileError

SHARE, AT_MOST = 0.2, 2000


def _strata(samples: list[Sample]) -> list[int]:
    """Each sample's class, or the rarest class among its objects or tags."""
    labels = [[*sample.tags, *(each.label for each in sample.objects)] for sample in samples]
    counts = Counter(label for found in labels for label in found)
    return [min(found, key=counts.__getitem__, default=s.label) for found, s in zip(labels, samples, strict=True)]


def _choose(keys: list[str], strata: list[int], seed: int) -> set[str]:
    """A share of each stratum's keys. Samples with one key are copies."""
    groups, sizes, totals = defaultdict(list), Counter(keys), Counter(strata)
    for key, stratum in dict(zip(keys[::-1], strata[::-1], strict=True)).items():
        groups[stratum].append(key)
    share, chosen = min(SHARE, AT_MOST / len(keys)), set[str]()
    for stratum, group in groups.items():
        count = min(len(group) - 1, max(1, round(share * len(group))))
        # Most of a class in one group of copies stays for training.
        order = sorted(
            (2 * sizes[k] > totals[stratum], hashlib.sha256(f"{seed} {k}".encode()).digest(), k) for k in group
        )
        chosen.update(key for _, _, key in order[:count])
    return chosen


def hold_out(data: DataSet, seed: int, likenesses: list[Likeness]) -> None:
    """Move a stratified share of the training images to "val". Copies of one photo stay on one side."""
    samples = data.splits["train"]
    strata, digests = _strata(samples), [sample.digest for sample in samples]
    for keys in ([digests[first] for first in group_copies(samples, likenesses)], digests):
        chosen = _choose(keys, strata, seed)
        if not chosen and not data.one_class_each:  # an image with a class of its own can still be spared
            chosen = _choose(keys, [0] * len(keys), seed)
        if chosen:
            data.set_aside({digest for digest, key in zip(digests, keys, strict=True) if key in chosen})
            if keys is digests:
                cause = "its images are all near copies of a few, so the val score flatters; add different images"
                data.problems.append(Problem(str(data.root), cause))
            return
    raise FileError(data.root, "has too few different images to set any aside; add more, or a val split")


def hold_out_again(data: DataSet, held_out: Collection[str]) -> bool:
    """Make "val" of the images that a model's training set aside, if this is the data that it was trained on."""
    aside, digests = set(held_out), {sample.digest for sample in data.splits["train"]}
    found = aside & digests
    if 2 * len(found) <= len(aside) or found == digests:
        return False
    data.set_aside(aside)
    return True
