"""Box arithmetic. It is all float32: bf16 would round a coordinate by several pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision import ops
from torchvision.models.detection._utils import Matcher

BACKGROUND, IGNORED = Matcher.BELOW_LOW_THRESHOLD, Matcher.BETWEEN_THRESHOLDS
_MAX_LOG_GROWTH = math.log(1000 / 16)
_RATIOS = (0.5, 1.0, 2.0)


class Target(NamedTuple):
    """One training image's objects, in the batch's pixels."""

    boxes: Tensor  # (n, 4)
    labels: Tensor  # (n,)
    crowds: Tensor  # (m, 4)
    masks: Tensor  # (n, H, W) uint8; (0, H, W) where there are none


def grid_anchors(level: Tensor, stride: int, scales: Sequence[float]) -> Tensor:
    """Anchors (H * W * A, 4) centred on the cells of `level` (B, C, H, W). The stride is fixed, never inferred."""
    sizes = [(scale * stride / ratio**0.5, scale * stride * ratio**0.5) for ratio in _RATIOS for scale in scales]
    half = torch.tensor(sizes, dtype=torch.float32, device=level.device) / 2
    ys, xs = ((torch.arange(count, device=level.device).float() + 0.5) * stride for count in level.shape[2:])
    centres = torch.stack(torch.meshgrid(ys, xs, indexing="ij")[::-1], -1).reshape(-1, 1, 2)
    return torch.cat([centres - half, centres + half], 2).flatten(0, 1)


def per_anchor(output: Tensor, values: int) -> Tensor:
    """A head's map (B, A * values, H, W) -> (B, H * W * A, values)."""
    return output.permute(0, 2, 3, 1).reshape(output.shape[0], -1, values).float()


def encode(boxes: Tensor, anchors: Tensor, weights: tuple[float, float] = (1, 1)) -> Tensor:
    """The deltas (n, 4) that `decode` turns into `boxes`."""
    size = anchors[:, 2:] - anchors[:, :2]
    shift = (boxes[:, :2] + boxes[:, 2:] - anchors[:, :2] - anchors[:, 2:]) / (2 * size)
    return torch.cat([shift * weights[0], ((boxes[:, 2:] - boxes[:, :2]) / size).log() * weights[1]], 1)


def decode(deltas: Tensor, anchors: Tensor, weights: tuple[float, float] = (1, 1)) -> Tensor:
    size = anchors[:, 2:] - anchors[:, :2]
    centre = anchors[:, :2] + size * (0.5 + deltas[:, :2].float() / weights[0])
    half = 0.5 * size * (deltas[:, 2:].float() / weights[1]).clamp(max=_MAX_LOG_GROWTH).exp()
    return torch.cat([centre - half, centre + half], 1)


def box_loss(
    deltas: Tensor, anchors: Tensor, boxes: Tensor, kind: str, weights: tuple[float, float] = (1, 1)
) -> Tensor:
    """Summed over boxes. `kind` is "l1" on the deltas, or "giou" on the boxes that they give."""
    if kind == "l1":
        return F.l1_loss(deltas, encode(boxes, anchors, weights), reduction="sum")
    return 2 * ops.generalized_box_iou_loss(decode(deltas, anchors, weights), boxes, reduction="sum")


def clip(boxes: Tensor, images: Tensor) -> Tensor:
    """Keep (n, 4) inside `images` (..., H, W)."""
    one = boxes.new_ones(1)
    return torch.minimum(boxes.clamp(min=0), torch.cat([one * images.shape[-1], one * images.shape[-2]] * 2))


def has_area(boxes: Tensor) -> Tensor:
    return (boxes[:, 2] - boxes[:, 0] > 0.01) & (boxes[:, 3] - boxes[:, 1] > 0.01)


def match(anchors: Tensor, target: Target, matcher: Matcher) -> Tensor:
    """Each anchor's object, or BACKGROUND or IGNORED. What lies mostly in a crowd is never background."""
    matched = torch.full((len(anchors),), BACKGROUND, device=anchors.device)
    if len(target.boxes):
        matched = matcher(ops.box_iou(target.boxes, anchors))
    if len(target.crowds):
        low = torch.maximum(anchors[:, None, :2], target.crowds[:, :2])
        high = torch.minimum(anchors[:, None, 2:], target.crowds[:, 2:])
        inside = (high - low).clamp(min=0).prod(2).amax(1) > 0.5 * ops.box_area(anchors)
        matched[inside & (matched == BACKGROUND)] = IGNORED
    return matched


def sample_matches(matched: Tensor, count: int, positive_share: float) -> tuple[Tensor, Tensor]:
    """Indices of random positives, and of enough background to make `count`."""

    def some(chosen: Tensor, limit: int) -> Tensor:
        indices = chosen.nonzero()[:, 0]
        return indices[torch.randperm(len(indices), device=indices.device)[:limit]]

    positives = some(matched >= 0, int(count * positive_share))
    return positives, some(matched == BACKGROUND, count - len(positives))


def best_of(scores: Tensor, count: int) -> Tensor:
    """Indices of the `count` highest scores, or of all where there are fewer."""
    return scores.topk(torch.sym_min(count, scores.shape[0])).indices


def off_mps(x: Tensor) -> Tensor:
    """NMS and RoIAlign have given wrong answers on Apple's GPUs."""
    return x.cpu() if x.device.type == "mps" else x


def suppress(boxes: Tensor, scores: Tensor, groups: Tensor, keep: Tensor, overlap: float, limit: int) -> Tensor:
    """NMS within each group, among the boxes where `keep` holds: at most `limit` indices, best first."""
    apart = boxes + (groups.float() * (boxes.max() + 1))[:, None]
    chosen = keep.nonzero()[:, 0]
    kept = ops.nms(off_mps(apart.index_select(0, chosen)), off_mps(scores.index_select(0, chosen)), overlap)
    return chosen.index_select(0, kept[:limit].to(chosen.device))


def vote(boxes: Tensor, scores: Tensor, groups: Tensor, kept: Tensor, overlap: float) -> Tensor:
    """Each kept box (n, 4) as the mean of those in its group that overlap it, weighted by score."""
    own = boxes.index_select(0, kept)
    alike = (ops.box_iou(own, boxes) >= overlap) & (groups.index_select(0, kept)[:, None] == groups)
    weights = alike.float() * scores
    return (weights[:, :, None] * boxes).sum(1) / weights.sum(1, keepdim=True)
