"""Box arithmetic. It is all float32: bf16 would round a coordinate by several pixels.

Training picks with masks, never by indices of unknown number, for which a GPU would wait on the host.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder

from transom.ops.tracing import for_size

BACKGROUND, IGNORED = -1, -2
MIN_SCORE, OVERLAP = 0.05, 0.5  # of a detection, and of two that suppress each other
SAME_OBJECT = 0.7  # boxes that overlap more than this show one object
_VOTING_OVERLAP = 0.6
_RATIOS = (0.5, 1.0, 2.0)


class Target(NamedTuple):
    """One training image's objects, in the batch's pixels."""

    boxes: Tensor  # (n, 4)
    labels: Tensor  # (n,)
    crowds: Tensor  # (m, 4)
    masks: Tensor  # (n, H, W) uint8; (0, H, W) where there are none
    outlined: Tensor  # (n,): false where an object has only a box, and so teaches no mask


def _build_centres(height: int, width: int, stride: int, device: torch.device) -> Tensor:
    ys, xs = ((torch.arange(count, device=device).float() + 0.5) * stride for count in (height, width))
    return torch.stack(torch.meshgrid(ys, xs, indexing="ij")[::-1], -1).flatten(0, 1)


def cell_centres(level: Tensor, stride: int) -> Tensor:
    """x and y (H * W, 2) for the cells of `level` (B, C, H, W). The stride is fixed, never inferred."""
    return for_size(_build_centres, level.permute(0, 2, 3, 1), stride)


def grid_anchors(level: Tensor, stride: int, scales: Sequence[float]) -> Tensor:
    """Anchors (H * W * A, 4) centred on the cells of `level` (B, C, H, W)."""
    sizes = [(scale * stride / ratio**0.5, scale * stride * ratio**0.5) for ratio in _RATIOS for scale in scales]
    half = torch.tensor(sizes, dtype=torch.float32).to(level.device, non_blocking=True) / 2
    centres = cell_centres(level, stride)[:, None]
    return torch.cat([centres - half, centres + half], 2).flatten(0, 1)


def per_anchor(output: Tensor, values: int) -> Tensor:
    """A head's map (B, A * values, H, W) -> (B, H * W * A, values)."""
    return output.permute(0, 2, 3, 1).reshape(output.shape[0], -1, values).float()


def _coder(weights: tuple[float, float]) -> BoxCoder:
    return BoxCoder((weights[0], weights[0], weights[1], weights[1]))


def decode(deltas: Tensor, anchors: Tensor, weights: tuple[float, float] = (1, 1)) -> Tensor:
    return _coder(weights).decode_single(deltas.float(), anchors)


def binned_loss(logits: Tensor, places: Tensor) -> Tensor:
    """The cross-entropy of `logits` (..., 4, bins) against the two bins around each of `places` (..., 4): (...)."""
    bins = torch.arange(logits.shape[-1], device=logits.device)
    wanted = (1 - (places.clamp(0, len(bins) - 1)[..., None] - bins).abs()).clamp(min=0)
    return -(wanted * logits.log_softmax(-1)).sum(-1).mean(-1)


def box_loss(
    deltas: Tensor, anchors: Tensor, boxes: Tensor, kind: str, weights: tuple[float, float] = (1, 1)
) -> Tensor:
    """(n,). `kind` is "l1" on the deltas, or "giou" on the boxes that they give."""
    if kind == "l1":
        return (deltas - _coder(weights).encode_single(boxes, anchors)).abs().sum(1)
    return 2 * ops.generalized_box_iou_loss(decode(deltas, anchors, weights), boxes)


def clip(boxes: Tensor, images: Tensor) -> Tensor:
    """Keep (n, 4) inside `images` (..., H, W)."""
    one = boxes.new_ones(1)
    return torch.minimum(boxes.clamp(min=0), torch.cat([one * images.shape[-1], one * images.shape[-2]] * 2))


def has_area(boxes: Tensor) -> Tensor:
    return (boxes[:, 2] - boxes[:, 0] > 0.01) & (boxes[:, 3] - boxes[:, 1] > 0.01)


def match(anchors: Tensor, target: Target, high: float, low: float, rescue: bool = False) -> Tensor:
    """Each anchor's object from an overlap of `high`, BACKGROUND below `low`, and otherwise IGNORED.

    With `rescue`, the anchors that fit an object best are positive however little they overlap it. What lies mostly
    in a crowd is never background.
    """
    matched = torch.full((len(anchors),), BACKGROUND, device=anchors.device)
    if len(target.boxes):
        overlaps = ops.box_iou(target.boxes, anchors)
        best, owner = overlaps.max(0)
        positive = best >= high
        if rescue:
            positive |= ((overlaps == overlaps.amax(1, keepdim=True)) & (overlaps > 0)).any(0)
        matched = torch.where(positive, owner, torch.where(best < low, BACKGROUND, IGNORED))
    if len(target.crowds):
        corner = torch.maximum(anchors[:, None, :2], target.crowds[:, :2])
        opposite = torch.minimum(anchors[:, None, 2:], target.crowds[:, 2:])
        inside = (opposite - corner).clamp(min=0).prod(2).amax(1) > 0.5 * ops.box_area(anchors)
        matched = matched.masked_fill(inside & (matched == BACKGROUND), IGNORED)
    return matched


def matched_objects(target: Target, matched: Tensor) -> tuple[Tensor, Tensor]:
    """The box (n, 4) and label (n,) of each match. Where there is no object, they are harmless stand-ins."""
    boxes = torch.cat([F.pad(target.boxes.new_ones(1, 2), (2, 0)), target.boxes])
    index = (matched + 1).clamp(min=0)
    return boxes[index], F.pad(target.labels, (1, 0))[index]


def are_outlined(target: Target, matched: Tensor) -> Tensor:
    """(n,): whether each match is an object that has a mask."""
    return F.pad(target.outlined, (1, 0))[(matched + 1).clamp(min=0)]


def sample_matches(matched: Tensor, count: int, positive_share: float) -> tuple[Tensor, Tensor]:
    """`count` random anchors and their matches: positives first, then background, then IGNORED ones to fill up."""
    luck = torch.rand(len(matched), device=matched.device)
    positives = torch.where(matched >= 0, luck, -1).topk(min(len(matched), int(count * positive_share))).indices
    is_chosen = torch.zeros_like(matched, dtype=torch.bool).index_fill(0, positives, True) & (matched >= 0)
    rank, chosen = torch.where(is_chosen, 2, torch.where(matched == BACKGROUND, luck, -1)).topk(
        min(len(matched), count)
    )
    return chosen, matched[chosen].masked_fill(rank < 0, IGNORED)


def best_of(scores: Tensor, count: int) -> Tensor:
    """Indices of the `count` highest scores, or of all where there are fewer."""
    return scores.topk(torch.sym_min(count, scores.shape[0])).indices


def off_mps(x: Tensor) -> Tensor:
    """NMS and RoIAlign have given wrong answers on Apple's GPUs."""
    return x.cpu() if x.device.type == "mps" else x


def suppress(boxes: Tensor, scores: Tensor, groups: Tensor, overlap: float) -> Tensor:
    """NMS within each group: the indices that are kept, best first."""
    apart = boxes + (groups.float() * (F.pad(boxes.flatten(), (0, 1)).max() + 1))[:, None]
    return ops.nms(off_mps(apart), off_mps(scores), overlap).to(boxes.device)


def best_detections(boxes: Tensor, scores: Tensor, labels: Tensor, limit: int, overlap: float = OVERLAP) -> Tensor:
    """The indices of at most `limit` candidates that are worth a report, best first."""
    chosen = ((scores > MIN_SCORE) & has_area(boxes)).nonzero()[:, 0]
    boxes, scores, labels = take(chosen, boxes, scores, labels)
    return chosen.index_select(0, suppress(boxes, scores, labels, overlap)[:limit])


def answer_rows(boxes: Tensor, scores: Tensor, threshold: float, classes_overlap: bool) -> Tensor:
    """The indices of the detections to report, best first."""
    rows = (scores >= threshold).nonzero()[:, 0]
    if classes_overlap:
        return rows
    boxes, scores = take(rows, boxes, scores)
    return rows.index_select(0, suppress(boxes, scores, torch.zeros_like(rows), SAME_OBJECT))


def take(indices: Tensor, *columns: Tensor) -> tuple[Tensor, ...]:
    return tuple(column.index_select(0, indices) for column in columns)


def with_spare(x: Tensor) -> Tensor:
    """One more row, of zeros, to ride through a head: runtimes stumble over empty tensors."""
    return torch.cat([x, x.new_zeros(1, *x.shape[1:])])


def vote(boxes: Tensor, scores: Tensor, groups: Tensor, kept: Tensor) -> Tensor:
    """Each kept box (n, 4) as the mean of those in its group that overlap it, weighted by score."""
    own, own_groups = take(with_spare(kept), boxes, groups)
    weights = ((ops.box_iou(own, boxes) >= _VOTING_OVERLAP) & (own_groups[:, None] == groups)).float() * scores
    return ((weights[:, :, None] * boxes).sum(1) / weights.sum(1, keepdim=True))[:-1]
