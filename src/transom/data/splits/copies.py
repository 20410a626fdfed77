"""Which images are copies of one photo: saved again, resized, brightened, mirrored or turned."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from transom.data.dataset import Sample
from transom.data.listing import folder_of, stem_of
from transom.data.splits.identity import LUMA, read_thumbnail

Links = list[tuple[int, int]]

# Distances between looks. Different photos lie about 90 apart, a copy lies within 5, and a brightened one within 30.
_NEAR, _VERY_NEAR, _SAVED_AGAIN = 36, 6, 3.2
_GAP, _NOISE = 3, 4  # copies stand out: the nearest other photo is this many times further, and this much more
_SMALL_GAP = 1.5  # one that stands out only this much may be the copy of a faint picture
_MOST_COPIES, _ALIKE_TRIED = 32, 3
_CROWD = 8  # among this many very near looks, a look alone cannot say which photo it is
_CLOSE_UP = 48  # the side at which two images are compared pixel by pixel

ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-f]+")
_AUGMENTED = re.compile(r"([_-](aug(mented)?|[hv]?flip(ped)?|mirror(ed)?|rot(ated?)?)[_-]?\d*)+$", re.IGNORECASE)


def _source_name(sample: Sample) -> Hashable:
    """The name that augmented copies share with their photo."""
    stem = stem_of(sample.name)
    if ".rf." in stem and (found := ROBOFLOW.fullmatch(stem)):
        return found[1]
    base = _AUGMENTED.sub("", stem)
    if base != stem and not any(map(str.isdigit, base)):  # as in `black_rot_3`, the word is part of a class's name
        base = stem
    return folder_of(sample.name), base, sample.title


def links_by(keys: Iterable[Hashable]) -> Links:
    """Join the positions that have the same key, unless that is `None`."""
    first: dict[Hashable, int] = {}
    return [(first[key], at) for at, key in enumerate(keys) if key is not None and first.setdefault(key, at) != at]


def components(count: int, links: Links) -> np.ndarray:
    """(count,): a number for each position, which is the same for those that `links` join."""
    ends = np.array(links, np.int64).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(links), bool), ends), (count, count)), directed=False)[1]


def _placed_labels(sample: Sample) -> np.ndarray:
    """Its labels as sorted numbers that no resizing, mirror or turn changes."""
    size = np.array(sample.shape[::-1])
    corners = np.array([each.box for each in sample.objects]).reshape(-1, 2, 2) / size
    shares = [count / size.prod() for _, count in sample.pixels]
    return np.concatenate([sorted(sample.labels()), shares, np.sort(np.abs(corners - 0.5), axis=None)])


def _labels_agree(first: Sample, second: Sample) -> bool:
    if first.guessed or second.guessed:
        return True
    if not (first.objects or first.pixels or second.objects or second.pixels):
        return first.labels() == second.labels()
    one, other = _placed_labels(first), _placed_labels(second)
    return one.shape == other.shape and np.allclose(one, other, atol=0.01)


def _pixels_agree(first: np.ndarray, second: np.ndarray, strictly: bool) -> bool:
    """Whether two (S, S, 3) pictures show the same under some turn and brightness. Strictly, no spot may differ."""
    first, second = first - first.mean(), second - second.mean()
    turns = np.stack([np.rot90(side, turn) for side in (second, second[::-1]) for turn in range(4)])
    best = turns[(turns.reshape(8, -1) @ first.ravel()).argmax()]
    difference = first - best * (first.std() / (best.std() or 1))
    in_grey, in_colour = np.abs(difference @ LUMA).max(), np.abs(difference)
    if not strictly:
        return bool(in_grey < 70)
    # Compression leaves errors all over a picture, while a small object leaves one peak.
    return bool(in_grey < 20 and in_colour.max() < max(8, 50 * in_colour.mean()))


def _saved_in_place(identities: np.ndarray, present: int) -> Links:
    """Images that lie where a remembered photo lay, and look like it. That tells even a fixed camera's frames apart."""
    places, looks = identities["place"], identities["look"].astype(np.float32)
    remembered = present + np.argsort(places[present:])
    start, end = (np.searchsorted(places[remembered], places[:present], side) for side in ("left", "right"))
    links: Links = []
    for offset in range((end - start).max(initial=0)):
        rows = np.flatnonzero((start + offset < end) & looks[:present].any(1))
        others = remembered[start[rows] + offset]
        near = np.linalg.norm(looks[rows] - looks[others], axis=1) < _VERY_NEAR
        links += zip(rows[near].tolist(), others[near].tolist(), strict=True)
    return links


class Copies:
    """The links between images. Comparing all pairs is too slow for a large set, so `search` is told where to look.

    `identities` has a row for each of `samples`, and then one for each photo that is only remembered.
    """

    def __init__(self, samples: Sequence[Sample], identities: np.ndarray, bands: Sequence[int] | None = None) -> None:
        self.samples, self.identities = samples, identities
        equal = links_by(identities["checksum"][: len(samples)].tolist())
        in_place = _saved_in_place(identities, len(samples))
        self.same = equal + in_place  # one photo
        self.named = links_by(map(_source_name, samples))  # augmented copies, by their names
        self.alike: Links = []  # frames that cannot be told apart, among too many such to be one photo
        self.searched = np.zeros(len(identities), bool)
        self._originals = np.arange(len(identities))  # one row stands for those that are known to be its photo
        for first, other in equal + in_place:
            self._originals[other] = self._originals[first]
        self._compared = np.flatnonzero(identities["look"].any(1) & (self._originals == np.arange(len(identities))))
        self._looks = torch.from_numpy(identities["look"][self._compared].astype(np.float32))
        self._close_up = lru_cache(512)(lambda at: read_thumbnail(samples[at], _CLOSE_UP, bands).astype(np.float32))

    def photos(self) -> np.ndarray:
        """A number for each row, which is the same for the copies of a photo that have been found."""
        return components(len(self.identities), self.same)

    def search(self, wanted: np.ndarray) -> bool:
        """Find the copies of the rows in the mask `wanted`, and say whether any was yet to be searched."""
        if not (fresh := wanted & ~self.searched).any():
            return False
        rows = np.unique(self._originals[fresh])
        rows = np.flatnonzero(np.isin(self._compared, rows[~self.searched[rows]]))
        self.searched |= np.isin(self._originals, self._originals[fresh])
        for row, others, distances in self._neighbours(rows):
            self._link(row, others, distances)
        return True

    def _neighbours(self, rows: np.ndarray) -> Iterator[tuple[int, list[int], list[float]]]:
        """Each of those that has a near look, with its nearest others and their distances."""
        count = min(_MOST_COPIES + 1, max(9, len(self.samples) // 8), len(self._looks) - 1)
        if count < 1 or not len(rows):
            return
        squares = self._looks.square().sum(1)
        for chunk in torch.from_numpy(rows).split(max(16, 2_000_000 // len(self._looks))):
            squared = torch.addmm(squares, self._looks[chunk], self._looks.T, alpha=-2)
            squared[torch.arange(len(chunk)), chunk] = torch.inf
            near = squared.amin(1) + squares[chunk] < _NEAR**2
            values, nearest = squared[near].topk(count, largest=False)
            distances = (values + squares[chunk[near], None]).clamp(min=0).sqrt().tolist()
            found = self._compared[chunk[near].numpy()].tolist(), self._compared[nearest.numpy()].tolist()
            yield from zip(*found, distances, strict=True)

    def _link(self, row: int, others: list[int], distances: list[float]) -> None:
        present = len(self.samples)
        further = [*distances[1:], np.inf if len(others) == 1 else 0]
        gaps = [n for n, d in enumerate(distances) if d < _NEAR and further[n] > _GAP * d + _NOISE]
        standing_out = gaps[-1] + 1 if gaps else 0
        for other in others[:standing_out]:
            if max(row, other) >= present or self._agree(row, other, crowded=further[standing_out - 1] < _NEAR):
                self.same.append((row, other))
        if len(others) < _CROWD or distances[_CROWD - 1] > _VERY_NEAR:
            # A remembered photo has no pixels to compare, so an image that may well be it counts as it.
            close = (other for other, distance in zip(others, distances, strict=True) if distance < _SAVED_AGAIN)
            self.same += [(row, other) for other in close if (other < present) != (row < present)]
        if standing_out or row >= present:
            return
        for other, distance, beyond in zip(others[:_ALIKE_TRIED], distances, further, strict=False):
            near = other < present and (distance < _VERY_NEAR or (distance < _NEAR and beyond > _SMALL_GAP * distance))
            if near and _labels_agree(self.samples[row], self.samples[other]) and self._agree(row, other, crowded=True):
                self.alike.append((row, other))

    def _agree(self, first: int, second: int, crowded: bool) -> bool:
        strictly = crowded or not _labels_agree(self.samples[first], self.samples[second])
        return _pixels_agree(self._close_up(first), self._close_up(second), strictly)
