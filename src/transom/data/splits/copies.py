"""Instance the images that are copies of one photo: saved again, resized, brightened, mirrored or turned."""

import re
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from transom.data.dataset import Sample
from transom.data.listing import folder_of, stem_of

SIDE = 16
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_NEIGHBOURS = 8
# Distances are 1 less the correlation of two thumbnails.
_NEAR, _SURELY_NEAR = 0.01, 0.0005
_STANDS_OUT = 0.1  # of the distance to an ordinary neighbour; scans and parts on a belt all look alike
_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-f]+")
_AUGMENTED = re.compile(r"([_-](aug(mented)?|[hv]?flip(ped)?|mirror(ed)?|rot(ated?)?)[_-]?\d*)+$", re.IGNORECASE)


class Likeness(NamedTuple):
    """What the scan keeps of an image's content."""

    key: Hashable = None  # equal for files that differ only in metadata
    thumbnail: np.ndarray | None = None  # (SIDE, SIDE, 3)


def thumbnail_of(pixels: np.ndarray) -> np.ndarray:
    """(H, W, 1 or 3) -> (SIDE, SIDE, 3) in uint8."""
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels[:: len(pixels) // 512 + 1, :: pixels.shape[1] // 512 + 1].astype(np.float32))
        pixels = ((pixels - pixels.min()) * (255 / (np.ptp(pixels) or 1))).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=8).convert("RGB"))


def _origin(sample: Sample) -> Hashable:
    """The name that augmented copies share with their photo."""
    stem = stem_of(sample.name)
    if found := _ROBOFLOW.fullmatch(stem):
        return found[1]
    base = _AUGMENTED.sub("", stem)  # with no number left, as in `black_rot_3`, the word is part of a class's name
    return folder_of(sample.name), base if any(map(str.isdigit, base)) else stem, sample.title


def _turns(patterns: torch.Tensor) -> torch.Tensor:
    """(N, SIDE, SIDE) -> (N, 8, SIDE * SIDE): every mirror and quarter turn."""
    flips = [patterns, patterns.flip(1), patterns.flip(2), patterns.flip(1, 2)]
    return torch.stack([*flips, *(each.transpose(1, 2) for each in flips)], 1).flatten(2)


def _alike(thumbnails: np.ndarray, asked: list[int]) -> Iterator[tuple[int, int]]:
    """Pairs of near copies, the first of each from `asked`."""
    colours = torch.from_numpy(thumbnails.mean((1, 2), dtype=np.float32)) + 1
    tints = colours / colours.sum(1, keepdim=True)
    patterns = torch.from_numpy(np.einsum("nyxc,c->nyx", thumbnails, _LUMA))
    patterns -= patterns.mean((1, 2), keepdim=True)
    contrast = patterns.flatten(1).norm(dim=1)
    patterns /= contrast.clamp(min=1e-6)[:, None, None]
    # The sizes of the slowest waves survive every turn, so neighbours are sought among those.
    waves = torch.cos(torch.pi / SIDE * torch.arange(7)[:, None] * (torch.arange(SIDE) + 0.5))
    sizes = (waves @ patterns @ waves.T).abs()
    sizes = torch.nn.functional.normalize((sizes + sizes.transpose(1, 2))[:, *torch.triu_indices(7, 7)])
    count = min(_NEIGHBOURS + 1, len(patterns))
    for rows in torch.tensor(asked).split(max(16, 4_000_000 // len(patterns))):
        nearest = (sizes[rows] @ sizes.T).topk(count).indices
        distances = 1 - (patterns[nearest].flatten(2) @ _turns(patterns[rows]).transpose(1, 2)).amax(2)
        limits = (distances.amax(1, keepdim=True) * _STANDS_OUT).clamp(_SURELY_NEAR, _NEAR)
        same_tint = (tints[nearest] - tints[rows, None]).abs().amax(2) < 0.015
        near = (distances < limits) & same_tint & (contrast[rows, None] > SIDE)  # a blank has no pattern
        yield from zip(rows[:, None].expand_as(nearest)[near].tolist(), nearest[near].tolist(), strict=True)


def group_copies(samples: list[Sample], likenesses: list[Likeness], asked: range | None = None) -> list[int]:
    """For each sample, the first sample of its group. With `asked`, near copies are sought only for those."""
    first = list(range(len(samples)))

    def root(index: int) -> int:
        while first[index] != index:
            first[index] = first[first[index]]
            index = first[index]
        return index

    def join(a: int, b: int) -> None:
        a, b = sorted((root(a), root(b)))
        first[b] = a

    seen: dict[Hashable, int] = {}
    for index, (sample, likeness) in enumerate(zip(samples, likenesses, strict=True)):
        for key in (sample.digest, likeness.key, _origin(sample)):
            if key and (other := seen.setdefault(key, index)) != index:
                join(index, other)
    drawn = [index for index, likeness in enumerate(likenesses) if likeness.thumbnail is not None]
    if wanted := [place for place, index in enumerate(drawn) if asked is None or index in asked]:
        for a, b in _alike(np.stack([likenesses[index].thumbnail for index in drawn]), wanted):  # type: ignore[misc]
            join(drawn[a], drawn[b])
    return list(map(root, range(len(samples))))
