"""Choosing the images that validate, where the data names none."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from transom.data.dataset import Sample

SHARE, AT_MOST = 0.2, 2000
_GUESSES = -2  # their stratum: a share of them is kept from training, to validate once a person has checked it


def _classes(sample: Sample) -> set[int]:
    """Those that training must keep an example of."""
    return set() if sample.guessed else {sample.label, *sample.tags, *(each.label for each in sample.objects)}


def ranks_of(keys: np.ndarray, seed: int) -> np.ndarray:
    """A random number for each uint64 key, which depends on nothing but that key and the seed."""
    keys = (keys ^ np.uint64(zlib.crc32(b"%d" % seed))) * np.uint64(0x9E3779B97F4A7C15)
    return (keys ^ keys >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)


class Holdout:
    """A seeded and stratified choice among `samples`. Every mask, given or returned, has an entry for each of them."""

    def __init__(self, samples: Sequence[Sample], checksums: np.ndarray, seed: int) -> None:
        self.samples, self.share = samples, min(SHARE, AT_MOST / len(samples))
        self.classes = list(map(_classes, samples))
        self.counts = Counter(label for found in self.classes for label in found)
        self.strata = np.array([min(found, key=self._rarity, default=_GUESSES) for found in self.classes])
        # By content or by group, so that neither the files' order nor their names matter.
        keys = checksums.copy()
        for index, sample in enumerate(samples):
            if sample.group is not None and sample.frame is None:
                keys[index] = zlib.crc32(sample.group.encode(errors="replace"))
        self.ranks = ranks_of(keys, seed)

    def _rarity(self, label: int) -> tuple[bool, int, int]:
        return label < 0, self.counts[label], label

    def _wanted(self, total: int, held: int, free: int, at_least: int = 1) -> int:
        """How many more to hold out. Never more than half of the new images, which are there to be learnt from."""
        lacking = max(at_least, round(self.share * total)) - held
        return min(lacking, max(free // 2, at_least - held))

    def cut_by_time(self, trained: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The frames of the videos that cannot stay on one side, and those of them that are held out."""
        videos, sizes = defaultdict(list), Counter(sample.label for sample in self.samples)
        for index, sample in enumerate(self.samples):
            if sample.frame is not None:
                videos[sample.group, sample.label].append(index)
        of_each_class = Counter(label for _, label in videos)
        to_cut = {
            video
            for (video, label), frames in videos.items()
            if (of_each_class[label] == 1 and 2 * len(frames) > sizes[label])
            or (trained[frames].any() and held[frames].any())
        }
        cut, late = np.zeros_like(held), np.zeros_like(held)
        for (video, _), frames in videos.items():
            if video not in to_cut:
                continue
            frames.sort(key=lambda index: -(self.samples[index].frame or 0))
            cut[frames] = True
            new = next((n for n, index in enumerate(frames) if trained[index] or held[index]), len(frames))
            side = False
            for index in frames[new:]:  # a new frame among old ones takes the side of the next
                side = held[index] if trained[index] or held[index] else side
                late[index] = side
            checked = [n for n, index in enumerate(frames[:new]) if not self.samples[index].guessed]
            total = sum(not self.samples[index].guessed for index in frames)
            count = min(len(checked), total - 1, self._wanted(total, late[frames].sum(), len(checked)))
            if count > 0:
                late[frames[: checked[count - 1] + 1]] = True
        return cut, late

    def choose(self, units: np.ndarray, kept: np.ndarray, barred: np.ndarray, every_class: bool = True) -> np.ndarray:
        """Whole `units`: those with an image in `kept`, and a share of the others. None with an image in `barred`.

        With `every_class`, each class keeps a training image.
        """
        barred = np.isin(units, units[barred])
        order, sizes = np.argsort(units, kind="stable"), np.bincount(units)
        ends, left = sizes.cumsum(), self.counts.copy()
        strata = self.strata if every_class else np.where(self.strata == _GUESSES, _GUESSES, -1)
        chosen, held = np.zeros(len(units), bool), Counter[int]()

        def members(unit: int) -> np.ndarray:
            return order[ends[unit] - sizes[unit] : ends[unit]]

        def take(unit: int) -> None:
            taken = Counter(label for index in members(unit) for label in self.classes[index])
            if all(left[label] > count for label, count in taken.items() if every_class or label < 0):
                left.subtract(taken)
                held.update(strata[members(unit)].tolist())
                chosen[members(unit)] = True

        for unit in np.unique(units[kept & ~barred]):
            take(unit)
        ranks = np.full(len(sizes), np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(ranks, units, self.ranks)
        by_stratum = np.argsort(strata, kind="stable")
        stratum_rows = np.split(by_stratum, np.flatnonzero(np.diff(strata[by_stratum])) + 1)
        for rows in sorted(stratum_rows, key=lambda rows: (strata[rows[0]] == _GUESSES, self.counts[strata[rows[0]]])):
            stratum, free = int(strata[rows[0]]), rows[~barred[rows] & ~chosen[rows]]
            is_covered = stratum == _GUESSES or left[stratum] < self.counts[stratum]  # maybe beside a rarer class
            goal = held[stratum] + self._wanted(len(rows), held[stratum], len(free), int(not is_covered))
            candidates, counts = np.unique(units[free], return_counts=True)
            # Most of a class in one unit is the last choice.
            for at in np.lexsort((ranks[candidates], 2 * counts > len(rows))):
                if held[stratum] >= goal:
                    break
                first = not held[stratum] and stratum != _GUESSES
                if first or counts[at] <= 2 * (goal - held[stratum]):
                    take(candidates[at])
        return chosen
