"""Mask R-CNN's region proposal network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection._utils import Matcher
from torchvision.models.detection.rpn import RPNHead

from transom.tasks.detect import boxes as B

STRIDES = (4, 8, 16, 32, 64)
SCALES = (8,)
_ANCHORS_SAMPLED, _OVERLAP = 256, 0.7


class RPN(nn.Module):
    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.count = count
        self.head = RPNHead(width, 3 * len(SCALES))
        self.matcher = Matcher(0.7, 0.3, allow_low_quality_matches=True)

    def forward(
        self, levels: list[Tensor], images: Tensor, targets: list[B.Target] | None = None, box_loss: str = "l1"
    ) -> tuple[list[Tensor], Tensor]:
        """Each image's proposals (n, 4), and the loss, which is zero without targets."""
        logits, deltas = self.head(levels)
        logits, deltas = [B.per_anchor(x, 1)[..., 0] for x in logits], [B.per_anchor(x, 4) for x in deltas]
        anchors = [B.grid_anchors(level, stride, SCALES) for level, stride in zip(levels, STRIDES, strict=True)]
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
        return boxes.index_select(
            0, B.suppress(boxes, scores.sigmoid(), groups, B.has_area(boxes), _OVERLAP, self.count)
        )

    def _loss(self, logits: Tensor, deltas: Tensor, anchors: Tensor, targets: list[B.Target], box_loss: str) -> Tensor:
        total, count = logits.new_zeros(()), 0
        for scores, moves, target in zip(logits, deltas, targets, strict=True):
            matched = B.match(anchors, target, self.matcher)
            positives, negatives = B.sample_matches(matched, _ANCHORS_SAMPLED, 0.5)
            chosen = torch.cat([positives, negatives])
            wanted = (matched[chosen] >= 0).float()
            total = total + F.binary_cross_entropy_with_logits(scores[chosen], wanted, reduction="sum")
            total = total + B.box_loss(moves[positives], anchors[positives], target.boxes[matched[positives]], box_loss)
            count += len(chosen)
        return total / max(1, count)
