"""Masks as polygons that run along the pixels' edges, and so cover exactly the same pixels."""

from itertools import pairwise

import numpy as np

from transom.data.dataset import Instance
from transom.data.labels.run_lengths import cropped


def rings(pixels: np.ndarray) -> list[np.ndarray]:
    """The closed outlines of the parts and holes of (h, w), each as corners (n, 2) of x and y."""
    padded = np.pad(pixels, 1)
    ys, xs = (padded[1:, 1:] ^ padded[1:, :-1] ^ padded[:-1, 1:] ^ padded[:-1, :-1]).nonzero()
    # Along a row, corners pair up as the ends of edges: 0 with 1, 2 with 3. So they do down a column.
    by_column, in_column = np.lexsort((ys, xs)), np.empty(len(xs), int)
    in_column[by_column] = by_column[np.arange(len(xs)) ^ 1]
    corners, next_in_column, found = np.stack([xs, ys], 1), in_column.tolist(), []
    seen = np.zeros(len(xs), bool)
    for start in range(0, len(xs), 2):
        ring, corner = [], start
        while not seen[corner]:
            ring += [corner, corner ^ 1]
            seen[corner] = seen[corner ^ 1] = True
            corner = next_in_column[corner ^ 1]
        if ring:
            found.append(corners[ring])
    return found


def _joined(outlines: list[np.ndarray]) -> np.ndarray:
    """One polygon. It visits each outline from the one before and returns the same way, which encloses nothing."""
    starts = [outline[0] for outline in outlines]
    elbows = [np.array([after[0], before[1]]) for before, after in pairwise(starts)]
    there, back = [outlines[0]], []
    for start, elbow, outline in zip(starts, elbows, outlines[1:], strict=False):
        there += [np.array([start, elbow]), outline]
        back += [np.array([outline[0], elbow, start])]
    return np.concatenate(there + back[::-1])


def polygon(finding: Instance) -> np.ndarray:
    """Corners (n, 2) of its mask, or of its box where the mask is empty."""
    assert finding.outline
    pixels, left, top = cropped(finding.outline)
    if pixels.size:
        return _joined(rings(pixels)) + np.array([left, top])
    x0, y0, x1, y1 = finding.box
    return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
