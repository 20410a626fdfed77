"""How far a score could move on other images like these.

The score's variance comes from a jackknife that leaves out whole groups. It is turned into the number of coin tosses
that would vary as much, and the interval is Wilson's for those (Korn and Graubard, 1998). So it stays within 0 to 100,
and keeps its width at a perfect score, where resampling alone sees no variance.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

_UPPER = 0.975
_NORMAL = float(ndtri(_UPPER))
_MOST_BLOCKS, _LEAST_BLOCKS = 100, 40  # more groups than this are left out several at a time
_ALL_WEIGHTS, _WEIGHTS_AT_ONCE = 1_000_000, 2_500


class Weighable(NamedTuple):
    """A split's main score, as a function of how much each image counts."""

    score: Callable[[np.ndarray], np.ndarray]  # weights (trials, images) -> scores (trials,) from 0 to 100
    classes: np.ndarray | None = None  # (images,), where each image has one class and every class counts alike


def group_numbers(groups: Sequence[str | None]) -> np.ndarray:
    """(images,), from 0. An image with no group is one by itself, and so is each if all share one group."""
    numbers: dict[str | int, int] = {}
    found = [numbers.setdefault(index if group is None else group, len(numbers)) for index, group in enumerate(groups)]
    return np.array(found) if len(numbers) > 1 else np.arange(len(found))


def _blocks(groups: np.ndarray) -> np.ndarray:
    """Each image's block. The same images always give the same blocks."""
    most = np.clip(_ALL_WEIGHTS // len(groups), _LEAST_BLOCKS, _MOST_BLOCKS)
    return np.random.default_rng(0).permutation(groups.max() + 1)[groups] % most


def _jackknife(weighable: Weighable, groups: np.ndarray) -> tuple[float, np.ndarray]:
    """The score, and the scores (blocks,) without each block in turn, all from 0 to 1."""
    blocks = _blocks(groups)
    left_out, rows = np.arange(-1, blocks.max() + 1), max(1, _WEIGHTS_AT_ONCE // len(groups))
    parts = np.split(left_out, range(rows, len(left_out), rows))
    scores = np.concatenate([weighable.score((blocks != part[:, None]).astype(float)) for part in parts]) / 100
    return float(scores[0].clip(0, 1)), scores[1:]


def _variance(left_out: np.ndarray) -> float:
    variance = (len(left_out) - 1) * float(left_out.var())
    return variance if variance > 1e-20 else 0.0


def _quantile(weighable: Weighable, groups: np.ndarray, blocks: int) -> float:
    """Student's, since few groups tell their own variance badly. That of single answers follows from their mean."""
    if weighable.classes is not None and groups.max() + 1 == len(groups):
        return _NORMAL
    return float(stdtrit(max(1, blocks - 1), _UPPER))


def _tosses(weighable: Weighable, groups: np.ndarray) -> float:
    """How many equal groups would tell as much as these, if each were wholly right or wholly wrong (Kish's size)."""
    shares = np.ones(len(groups))
    if weighable.classes is not None:
        shares /= np.bincount(weighable.classes)[weighable.classes]
    return float(shares.sum() ** 2 / (np.bincount(groups, shares) ** 2).sum())


def _wilson(score: float, tosses: float) -> list[float]:
    pull = _NORMAL**2 / tosses
    middle, half = score + pull / 2, np.sqrt(pull * score * (1 - score) + pull**2 / 4)
    low, high = (middle - half) / (1 + pull), (middle + half) / (1 + pull)
    return [100 * float(np.clip(low, 0, score)), 100 * float(np.clip(high, score, 1))]


def score_interval(weighable: Weighable, groups: np.ndarray) -> list[float]:
    """The ends of the 95% interval. `groups` is what `group_numbers` gives."""
    score, left_out = _jackknife(weighable, groups)
    if not 1e-9 < score < 1 - 1e-9 or not (variance := _variance(left_out)):
        return _wilson(score, _tosses(weighable, groups))
    tosses = score * (1 - score) / variance * (_NORMAL / _quantile(weighable, groups, len(left_out))) ** 2
    if weighable.classes is not None:  # a rare class's few images may all be right by luck, and then show no variance
        tosses = min(tosses, _tosses(weighable, np.arange(len(groups))))
    # AP from a few objects of each class is too high. That bias fades as the root of the size, so the jackknife,
    # which takes it to fade as the size, sees half of it. The interval reaches around both estimates.
    bias = 2 * (len(left_out) - 1) * (left_out.mean() - score)
    ends = _wilson(score, tosses) + _wilson(float(np.clip(score - bias, 0, 1)), tosses)
    return [min(ends), max(ends)]


def difference_interval(first: Weighable, second: Weighable, groups: np.ndarray) -> list[float]:
    """The 95% interval of `second`'s score minus `first`'s. Both lose the same images, so what they share cancels."""
    (before, first_out), (after, second_out) = _jackknife(first, groups), _jackknife(second, groups)
    variance = _variance(second_out - first_out)
    if first.classes is not None or not (_variance(first_out) or _variance(second_out)):
        # Models that agree on every image so far may still differ on the next.
        variance = max(variance, _tosses(first, np.arange(len(groups))) ** -2)
    half = _quantile(first, groups, len(first_out)) * np.sqrt(variance)
    return (100 * np.clip([after - before - half, after - before + half], -1, 1)).tolist()
