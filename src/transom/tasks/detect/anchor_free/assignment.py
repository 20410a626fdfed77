"""Task-aligned assignment (Feng et al., 2021): an object goes to the cells that already find and name it best."""

import torch
from torch import Tensor
from torchvision.ops import box_iou

from transom.tasks.detect import boxes as B

_CELLS_AN_OBJECT = 10
_SCORE_POWER, _OVERLAP_POWER = 0.5, 4
_LEAST_SIDE = 12  # a smaller object counts as this large, so that some cell's centre lies in it


def _contains(boxes: Tensor, points: Tensor, least_side: float = 0) -> Tensor:
    """(boxes, points)."""
    reach = (boxes[:, 2:] - boxes[:, :2]).clamp(min=least_side) / 2
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return ((points - centres[:, None]).abs() < reach[:, None]).all(2)


@torch.no_grad()
def assign(logits: Tensor, boxes: Tensor, points: Tensor, target: B.Target) -> tuple[Tensor, Tensor]:
    """For the cells at `points` (n, 2), which give `logits` (n, classes) and `boxes` (n, 4): their matches and scores.

    A match is an object's index, BACKGROUND, or in a crowd IGNORED. The score (n,) that a cell should give is 0 in
    the background, and for an object's best cell its overlap with that object.
    """
    matched = torch.where(_contains(target.crowds, points).any(0), B.IGNORED, B.BACKGROUND)
    if not len(target.boxes):
        return matched, torch.zeros_like(points[:, 0])
    overlaps = box_iou(target.boxes, boxes).clamp(min=0.01) * _contains(target.boxes, points, _LEAST_SIDE)
    fitness = logits.T[target.labels].sigmoid().clamp(min=1e-6) ** _SCORE_POWER * overlaps**_OVERLAP_POWER
    best = fitness.topk(min(_CELLS_AN_OBJECT, len(points))).indices
    claimed = torch.zeros_like(overlaps).scatter(1, best, overlaps.gather(1, best))
    overlap, owner = claimed.max(0)  # a cell that several objects claim goes to the one that it overlaps most
    owned = torch.zeros_like(claimed).scatter(0, owner[None], overlap[None])
    fitness = fitness * (owned > 0)
    scores = fitness / fitness.amax(1, keepdim=True).clamp(min=1e-30) * owned.amax(1, keepdim=True)
    return torch.where(overlap > 0, owner, matched), scores.amax(0)
