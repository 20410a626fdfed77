"""The one decoder of run lengths. It draws only what is asked for, since a whole large mask takes far longer."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def _changes(compressed: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The numbers in all of them, and the index of the mask that each belongs to.

    A mask's first three are lengths. From the fourth on, each is the change from the length two before.
    """
    codes = np.frombuffer("".join(compressed).encode("ascii"), np.uint8).astype(np.int64) - ord("0")
    owners = np.repeat(np.arange(len(compressed)), list(map(len, compressed)))
    # A number is five bits a character, the lowest first. 32 says that more follow; in the last, 16 is the sign.
    last = (codes & 32 == 0) | (np.diff(owners, append=-1) != 0)
    starts = np.flatnonzero(np.concatenate([[True], last[:-1]]))
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, np.diff(starts, append=len(codes)))).clip(max=11)
    return np.add.reduceat(((codes & 31) - 32 * (last & (codes & 16 > 0))) << shifts, starts), owners[starts]


def run_totals(compressed: Sequence[str]) -> np.ndarray:
    """How many pixels the runs of each mask add up to."""
    numbers, owners = _changes(compressed)
    counts = np.bincount(owners, minlength=len(compressed))
    places = np.arange(len(numbers)) - (np.cumsum(counts) - counts)[owners]
    uses = np.where(places == 0, 1, (counts[owners] - 1 - places) // 2 + 1)  # a change counts in every second run
    return np.bincount(owners, numbers * uses, len(compressed))


def _run_lengths(mask: dict[str, Any]) -> np.ndarray:
    """Of zeros and of ones in turn, column by column."""
    counts = mask["counts"]
    lengths, _ = _changes([counts.decode() if isinstance(counts, bytes) else counts])
    for start in (1, 2):
        lengths[start::2] = lengths[start::2].cumsum()
    return lengths


def mask_area(mask: dict[str, Any]) -> int:
    return int(_run_lengths(mask)[1::2].sum())


def expanded(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Runs of zeros and of ones in turn -> flat pixels."""
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)


def whole_mask(mask: dict[str, Any]) -> np.ndarray:
    """(H, W) of 0 and 1."""
    return expanded(_run_lengths(mask)).view(np.uint8).reshape(mask["size"][::-1]).T


def touched_lines(edges: np.ndarray, length: int) -> tuple[np.ndarray, int]:
    """The lines (count, length) that runs of ones touch, and the first one's index. `edges` start and end each run."""
    first, last = edges[0] // length, -(-edges[-1] // length)
    return expanded(np.diff(edges, prepend=first * length, append=last * length)).reshape(-1, length), int(first)


def cropped(mask: dict[str, Any]) -> tuple[np.ndarray, int, int]:
    """The least part (h, w) of a mask that holds all of it, and that part's left and top."""
    height, lengths = mask["size"][0], _run_lengths(mask)
    edges = lengths.cumsum()[: len(lengths) // 2 * 2]  # where each run of ones starts and ends, column by column
    if not lengths[1::2].any():
        return np.zeros((0, 0), bool), 0, 0
    strip, left = touched_lines(edges, height)
    rows = np.flatnonzero(strip.any(0))
    return strip[:, rows[0] : rows[-1] + 1].T, left, int(rows[0])
