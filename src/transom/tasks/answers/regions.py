"""Measuring masks, by the definitions of scikit-image's `regionprops`."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from scipy import ndimage

from transom.data.dataset import Instance
from transom.data.labels.run_lengths import cropped

# The length of edge that a border pixel stands for, by how many border pixels it has beside it and at its corners.
_EDGE_LENGTHS = np.zeros((5, 5))
_EDGE_LENGTHS[2:4, :3] = 1
_EDGE_LENGTHS[0, 2] = _EDGE_LENGTHS[1, 3] = math.sqrt(2)
_EDGE_LENGTHS[1, 1:3] = (1 + math.sqrt(2)) / 2


def _sides(padded: np.ndarray) -> np.ndarray:
    """(h + 2, w + 2) -> (h, w): the sum of each pixel's four nearest neighbours."""
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]


def _perimeter(pixels: np.ndarray) -> float:
    padded = np.zeros((pixels.shape[0] + 2, pixels.shape[1] + 2), np.uint8)
    padded[1:-1, 1:-1] = pixels
    border = padded[1:-1, 1:-1] = pixels & (_sides(padded) < 4)
    corners = padded[:-2, :-2] + padded[:-2, 2:] + padded[2:, :-2] + padded[2:, 2:]
    return float(_EDGE_LENGTHS[_sides(padded)[border], corners[border]].sum())


def _measured(finding: Instance, pixels: np.ndarray, left: int, top: int) -> Instance:
    """`pixels` (h, w) is a mask's part, at that place in the image."""
    points = np.array(pixels.nonzero()[::-1], np.float64)
    centre = points.mean(1, keepdims=True)
    points -= centre
    width, length = 4 * np.sqrt(np.linalg.eigvalsh(points @ points.T / points.shape[1]).clip(min=0))
    return finding._replace(
        area=points.shape[1],
        centre=(centre[0, 0] + left, centre[1, 0] + top),
        length=length,
        width=width,
        perimeter=_perimeter(pixels),
    )


def measured(objects: Iterable[Instance]) -> list[Instance]:
    """Those whose RLE has any pixel, with their measures. Each is one region, however many parts it has."""
    masks = ((each, *cropped(each.outline)) for each in objects)
    return [_measured(each, pixels, left, top) for each, pixels, left, top in masks if pixels.size]


def connected(label: int, pixels: np.ndarray) -> Iterator[Instance]:
    """The regions of a mask (H, W), with their measures. Pixels that touch at a corner are connected."""
    numbered, _ = ndimage.label(pixels, np.ones((3, 3)))
    for number, (rows, columns) in enumerate(ndimage.find_objects(numbered), 1):
        box = columns.start, rows.start, columns.stop, rows.stop
        yield _measured(Instance(label, box), numbered[rows, columns] == number, *box[:2])
