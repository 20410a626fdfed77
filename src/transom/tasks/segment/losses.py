"""Losses on logits (B, classes, H, W) and class ids (B, H, W). Both are zero where every pixel is ignored."""

import torch.nn.functional as F
from torch import Tensor

from transom.data.dataset import IGNORE


def spaced(ids: Tensor, spacing: int) -> Tensor:
    """The centre of each whole square of `spacing` pixels, which is odd: the points that resizing the logits hits."""
    margin = spacing // 2
    return ids[:, margin : ids.shape[1] - margin : spacing, margin : ids.shape[2] - margin : spacing]


def cross_entropy(logits: Tensor, ids: Tensor, weights: Tensor | None) -> Tensor:
    """The mean is over all pixels, ignored ones too, so that it adds up over ranks."""
    return F.cross_entropy(logits, ids, weights, ignore_index=IGNORE, reduction="sum") / ids.numel()


def dice(logits: Tensor, ids: Tensor) -> Tensor:
    """One minus the soft overlap, averaged over the batch's classes. Like mIoU, it weighs them all alike."""
    counted = ids != IGNORE
    labels, chances = (ids * counted)[:, None], logits.softmax(1) * counted[:, None]
    zeros = logits.new_zeros(logits.shape[1])
    actual = zeros.scatter_add(0, labels.flatten(), counted.flatten().to(zeros.dtype))
    both = zeros.scatter_add(0, labels.flatten(), chances.gather(1, labels).flatten())
    missed = 1 - 2 * both / (actual + chances.sum((0, 2, 3))).clamp(min=1)
    return (missed * (actual > 0)).sum() / (actual > 0).sum().clamp(min=1)
