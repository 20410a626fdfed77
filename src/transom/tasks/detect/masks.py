"""Pasting a detection's mask, which is probabilities (S, S) over its box, into the image."""

from typing import Any

import torch
from torch import Tensor

from transom.data.labels.objects import encode_patch
from transom.tasks.pixels import Shape


def _weights(pixels: Tensor, low: Tensor, high: Tensor, cells: int) -> Tensor:
    """(n, pixels, cells): bilinear weights along one axis, for boxes from `low` (n,) to `high` (n,)."""
    place = (pixels + 0.5 - low[:, None]) / (high - low)[:, None] * cells - 0.5
    return (1 - (place[:, :, None] - torch.arange(cells)).abs()).clamp(min=0)


def paste(patches: Tensor, boxes: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Patches (n, S, S) over boxes (n, 4) -> masks (n, rows, columns) at those pixels."""
    x0, y0, x1, y1 = boxes.unbind(1)
    cells = patches.shape[1]
    return _weights(rows, y0, y1, cells) @ patches @ _weights(columns, x0, x1, cells).mT >= 0.5


def pasted_rle(patch: Tensor, box: Tensor, shape: Shape) -> dict[str, Any]:
    """One mask as COCO's RLE. Only the box's pixels are ever made."""
    (height, width), (x0, y0, x1, y1) = shape, box.tolist()
    rows, columns = torch.arange(int(y0), min(height, int(y1) + 1)), torch.arange(int(x0), min(width, int(x1) + 1))
    # RLE runs down the columns, so the mask is made transposed.
    inside = paste(patch.T[None], box[None, [1, 0, 3, 2]], columns, rows)[0].numpy()
    return encode_patch(inside.T, int(x0), int(y0), shape)
