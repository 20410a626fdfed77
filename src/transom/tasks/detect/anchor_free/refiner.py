"""A second look at each side of a box, after Wang et al.'s side-aware localisation (2020).

The cell that finds an object may lie a hundred pixels from its sides, and places them only roughly. The refiner reads a
strip of a fine map across each side, and says where in that strip the object ends.
"""

import torch
from torch import Tensor, nn
from torchvision.ops import box_area, generalized_box_iou_loss

from transom.backbones.protocol import Backbone
from transom.tasks.detect import boxes as B
from transom.tasks.detect.anchor_free.layers import doubled
from transom.tasks.detect.roi import align, numbered
from transom.tasks.features import StageNorms

_STRIDE, _WIDTH = 4, 16
_ALONG, _ACROSS = 8, 12  # a strip's cells
_REACH, _LEAST_REACH = 0.22, 4  # of a strip to either hand of its side: as a share of the box's size, and in pixels
_JITTER, _MOST_JITTER = 0.32, 0.8  # of a training box's sides, as shares of the reach
_FIRST_SHARPNESS = 4
_BOXES_AN_IMAGE = 16  # in training
GIOU_WEIGHT = 4  # beside the cross-entropy of a box's sides, for the cells too


def reach_of(boxes: Tensor) -> Tensor:
    """(n, 4). A thin box errs across its width by more than that width suggests, so its area counts too."""
    sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=0)
    size = (sides * box_area(boxes).clamp(min=0).sqrt()[:, None]).sqrt()
    return (_REACH * size).clamp(min=_LEAST_REACH).repeat(1, 2)


def _in_order(boxes: Tensor) -> Tensor:
    """Sides that have passed each other, as a speck's may, change places."""
    low, high = boxes[:, :2], boxes[:, 2:]
    return torch.cat([low.minimum(high), low.maximum(high)], 1)


def jittered(boxes: Tensor, spread: float = _JITTER) -> Tensor:
    shifts = (spread * torch.randn_like(boxes)).clamp(-_MOST_JITTER, _MOST_JITTER)
    return _in_order(boxes + shifts * reach_of(boxes))


def strips(fine: Tensor, boxes: list[Tensor]) -> Tensor:
    """From `fine` (B, C, H, W), for each image's boxes (n, 4): (sum of n, 4 * C, along, across), a side at a time."""
    regions, parts = numbered(boxes), list[Tensor]()
    reach = reach_of(regions[:, 1:])
    for axis, size in enumerate([(_ALONG, _ACROSS), (_ACROSS, _ALONG)]):
        columns, places = list(regions[:, None].expand(-1, 2, -1).unbind(2)), regions[:, 1 + axis :: 2]
        columns[1 + axis], columns[3 + axis] = places - reach[:, axis, None], places + reach[:, axis, None]
        opposite = align(fine, torch.stack(columns, 2).flatten(0, 1), size, 1 / _STRIDE).unflatten(0, (-1, 2))
        parts += (opposite.transpose(3, 4) if axis else opposite).unbind(1)
    left, right, top, bottom = parts
    return torch.cat([left, top, right, bottom], 1)


def _places(like: Tensor) -> Tensor:
    """The centres of a strip's cells, from -1 to 1."""
    return (2 * torch.arange(_ACROSS, device=like.device).float() + 1) / _ACROSS - 1


def moved(boxes: Tensor, logits: Tensor) -> Tensor:
    """`boxes` (n, 4), with each side where its `logits` (n, 4, across) expect it."""
    return _in_order(boxes + reach_of(boxes) * (logits.softmax(2) * _places(logits)).sum(2))


def side_loss(boxes: Tensor, logits: Tensor, wanted: Tensor) -> Tensor:
    """(n,): the cross-entropy against the two cells around each side of `wanted` (n, 4)."""
    place = ((wanted - boxes) / reach_of(boxes) + 1) * _ACROSS / 2 - 0.5
    return B.binned_loss(logits, place)


class SideRefiner(nn.Module):
    """All classes share it. It starts by moving nothing, so it needs no pretrained weights."""

    def __init__(self, backbone: Backbone, neck_width: int) -> None:
        super().__init__()
        self.norms = StageNorms(backbone, (0,))
        self.detail, self.context = nn.Conv2d(self.norms.widths[0], _WIDTH, 1), nn.Conv2d(neck_width, _WIDTH, 1)
        width = 4 * _WIDTH  # each side has a group of its own
        self.on_strips = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, groups=4),
            nn.GroupNorm(16, width),
            nn.SiLU(),
            nn.Conv2d(width, width, 3, padding=1, groups=4),
            nn.SiLU(),
        )
        self.on_profiles = nn.Sequential(nn.Conv1d(width, width, 3, padding=1, groups=4), nn.SiLU())
        self.logits = nn.Conv1d(width, 4, 3, padding=1, groups=4, bias=False)
        nn.init.zeros_(self.logits.weight)

    def fine_map(self, maps: list[Tensor], levels: list[Tensor]) -> Tensor:
        """The backbone's maps and the neck's levels -> (B, C, H, W) at stride 4."""
        detail = self.detail(self.norms(maps)[0])
        return (detail + doubled(self.context(levels[0]), detail, "bilinear")).float()

    def forward(self, fine: Tensor, boxes: list[Tensor]) -> Tensor:
        """Logits (sum of n, 4, across) for each image's boxes (n, 4)."""
        profiles = self.on_strips(strips(fine, boxes)).amax(2)  # a side lies where the object reaches furthest
        return self.logits(self.on_profiles(profiles)).float() - _FIRST_SHARPNESS * _places(fine) ** 2

    def refined(self, fine: Tensor, boxes: Tensor) -> Tensor:
        """One image's `boxes` (n, 4), with their sides moved."""
        rough = B.with_spare(boxes.detach())
        return moved(rough, self(fine, [rough]))[:-1]

    def loss(self, fine: Tensor, matched: Tensor, true_boxes: Tensor) -> Tensor:
        """For the cells' matches (B, n) and their objects' boxes (B, n, 4).

        It learns from jittered true boxes: those found in training images soon fit better than any in new images will.
        """
        sampled = [B.sample_matches(own, _BOXES_AN_IMAGE, 1) for own in matched]
        wanted = [boxes[chosen] for boxes, (chosen, _) in zip(true_boxes, sampled, strict=True)]
        is_object = torch.cat([owners >= 0 for _, owners in sampled])
        rough = [jittered(boxes) for boxes in wanted]
        logits, before, after = self(fine, rough), torch.cat(rough), torch.cat(wanted)
        losses = side_loss(before, logits, after) + GIOU_WEIGHT * generalized_box_iou_loss(moved(before, logits), after)
        return (losses * is_object).sum() / is_object.sum().clamp(min=1)
