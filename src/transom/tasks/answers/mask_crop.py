"""The part of a mask that its object covers. Decoding the whole of a large image for each object takes far longer."""

from typing import Any

import numpy as np


def _run_lengths(code: str | bytes) -> np.ndarray:
    """COCO writes each length in signed groups of five bits, and from the fourth on as a change from two before."""
    groups = np.frombuffer(code.encode() if isinstance(code, str) else code, np.uint8).astype(np.int64) - ord("0")
    is_last = groups & 32 == 0
    firsts = np.flatnonzero(np.r_[True, is_last[:-1]])
    places = np.arange(len(groups)) - np.repeat(firsts, np.diff(firsts, append=len(groups)))
    digits = (groups & 31) - 32 * (is_last & (groups & 16 > 0))
    lengths = np.add.reduceat(digits * 32**places, firsts)
    for start in (1, 2):
        lengths[start::2] = lengths[start::2].cumsum()
    return lengths


def cropped(mask: dict[str, Any]) -> tuple[np.ndarray, int, int]:
    """The least part (h, w) of a compressed RLE mask that holds all of it, and that part's left and top."""
    height, lengths = mask["size"][0], _run_lengths(mask["counts"])
    edges = lengths.cumsum()[: len(lengths) // 2 * 2]  # where each run of ones starts and ends, column by column
    if not lengths[1::2].any():
        return np.zeros((0, 0), bool), 0, 0
    left, right = edges[0] // height, -(-edges[-1] // height)
    inside = np.arange(len(edges) + 1) % 2 == 1
    strip = np.repeat(inside, np.diff(edges, prepend=left * height, append=right * height)).reshape(-1, height)
    rows = np.flatnonzero(strip.any(0))
    return strip[:, rows[0] : rows[-1] + 1].T, int(left), int(rows[0])
