"""Detecting in overlapping tiles, each of which answers for the objects centred in its own part."""

import math
from collections.abc import Callable
from itertools import pairwise, product
from typing import NamedTuple

import torch
from torch import Tensor

from transom.tasks.detect import boxes as B
from transom.tasks.parts import Outputs

_TILES_A_BATCH = 4
_SLACK = 4  # pixels by which two tiles may disagree about a centre


class Span(NamedTuple):
    start: int
    end: int
    owned: tuple[float, float]


def tile_spans(side: int, tile: int, overlap: int) -> list[Span]:
    """The fewest spans of one length, at most `tile`, that cover `side` and share at least `overlap`."""
    count = max(1, math.ceil((side - overlap) / (tile - overlap)))
    length = min(side, math.ceil((side - overlap) / count) + overlap)
    starts = [(side - length) * index // max(1, count - 1) for index in range(count)]
    borders = [-math.inf, *((before + length + after) / 2 for before, after in pairwise(starts)), math.inf]
    return [Span(start, start + length, owned) for start, owned in zip(starts, pairwise(borders), strict=True)]


def _owned(found: Outputs, rows: Span, columns: Span) -> Outputs:
    boxes = found["boxes"] + torch.tensor([columns.start, rows.start] * 2)
    centres, (low, high) = (boxes[:, :2] + boxes[:, 2:]) / 2, torch.tensor([columns.owned, rows.owned]).T
    keep = ((centres >= low - _SLACK) & (centres < high + _SLACK)).all(1)
    return {name: column[keep] for name, column in (found | {"boxes": boxes}).items()}


def detect_in_tiles(detect: Callable[[list[Tensor]], list[Outputs]], image: Tensor, tile: int, overlap: int) -> Outputs:
    """The detections in `image` (3, H, W), best first."""
    places, parts = list(product(*(tile_spans(side, tile, overlap) for side in image.shape[1:]))), []
    for first in range(0, len(places), _TILES_A_BATCH):
        batch = places[first : first + _TILES_A_BATCH]
        outputs = detect([image[:, rows.start : rows.end, columns.start : columns.end] for rows, columns in batch])
        parts += [_owned(found, *place) for found, place in zip(outputs, batch, strict=True)]
    if len(parts) == 1:  # as it would be without tiles: suppressing again would drop more
        return parts[0]
    joined = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    kept = B.suppress(joined["boxes"], joined["scores"], joined["labels"], B.OVERLAP)
    return {name: column[kept] for name, column in joined.items()}
