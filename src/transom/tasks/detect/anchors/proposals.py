"""Mask R-CNN's region proposal network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection.rpn import RPNHead

from transom.tasks.detect import boxes as B

STRIDES = (4, 8, 16, 32, 64)
_ANCHORS_SAMPLED, _OVERLAP = 256, 0.7


class RPN(nn.Module):
    def __init__(self, width: int, count: int, anchor_size: int) -> None:
        super().__init__()
        self.count, self.scales = count, [anchor_size / STRIDES[0]]
        self.head = RPNHead(width, 3)

    def forward(
        self, levels: list[Tensor], images: Tensor, targets: list[B.Target] | None = None, box_loss: str = "l1"
    ) -> tuple[list[Tensor], Tensor]:
        """Each image's proposals (n, 4), of which the last may have no area; and the loss, given targets."""
        logits, deltas = self.head(levels)
        logits, deltas = [B.per_anchor(x, 1)[..., 0] for x in logits], [B.per_anchor(x, 4) for x in deltas]
        anchors = [B.grid_anchors(level, stride, self.scales) for level, stride in zip(levels, STRIDES, strict=True)]
        proposals = [
            self._propose([x[index].detach() for x in logits], [x[index].detach() for x in deltas], anchors, images)
            for index in range(images.shape[0])
        ]
        if targets is None:
            return proposals, images.new_zeros(())
        return proposals, self._loss(torch.cat(logits, 1), torch.cat(deltas, 1), torch.cat(anchors), targets, box_loss)

    def _propose(self, logits: list[Tensor], deltas: list[Tensor], anchors: list[Tensor], images: Tensor) -> Tensor:
        candidates = []
        for level, (scores, moves, places) in enumerate(zip(logits, deltas, anchors, strict=True)):
            best = B.best_of(scores, self.count * (2 if self.training else 1))
            candidates.append((B.decode(moves[best], places[best]), scores[best], torch.full_like(best, level)))
        boxes, scores, groups = (torch.cat(part) for part in zip(*candidates, strict=True))
        boxes = B.clip(boxes, images)
        kept = B.suppress(boxes, scores.sigmoid() * B.has_area(boxes), groups, _OVERLAP)
        return boxes.index_select(0, kept[: self.count])

    def _loss(self, logits: Tensor, deltas: Tensor, anchors: Tensor, targets: list[B.Target], box_loss: str) -> Tensor:
        total, count = logits.new_zeros(2).unbind()
        for scores, moves, target in zip(logits, deltas, targets, strict=True):
            chosen, matched = B.sample_matches(B.match(anchors, target, 0.7, 0.3, rescue=True), _ANCHORS_SAMPLED, 0.5)
            positive, counted = matched >= 0, matched != B.IGNORED
            named = F.binary_cross_entropy_with_logits(scores[chosen], positive.float(), reduction="none")
            moved = B.box_loss(moves[chosen], anchors[chosen], B.matched_objects(target, matched)[0], box_loss)
            total, count = total + (named * counted + moved * positive).sum(), count + counted.sum()
        return total / count.clamp(min=1)
