"""RetinaNet (Lin et al., 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection._utils import Matcher
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.ops import sigmoid_focal_loss
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from transom.backbones.pyramid import Pyramid
from transom.tasks.detect import boxes as B
from transom.tasks.detect.neck import Neck, norm_layer

STRIDES = (8, 16, 32, 64, 128)
SCALES = tuple(4 * 2 ** (step / 3) for step in range(3))
_CANDIDATES_A_LEVEL, _MIN_SCORE, _OVERLAP, DETECTIONS = 1000, 0.05, 0.5, 100


class _CoarseLevels(LastLevelP6P7):
    """P6 from the last stage, then P7."""

    def forward(self, p: list[Tensor], c: list[Tensor], names: list[str]) -> tuple[list[Tensor], list[str]]:
        # In bf16, oneDNN gives garbage for the weight gradient of a strided convolution of a map one cell wide.
        with torch.autocast(c[-1].device.type, enabled=False):
            p6 = self.p6(c[-1].to(self.p6.weight.dtype))
            return [*p, p6, self.p7(F.relu(p6))], [*names, "p6", "p7"]


class RetinaNet(nn.Module):
    def __init__(
        self, backbone: Pyramid, classes: int, width: int = 256, convs: int = 4, group_norm: bool = False
    ) -> None:
        super().__init__()
        self.backbone, self.classes = backbone, classes
        self.neck = Neck(backbone, (1, 2, 3), width, _CoarseLevels(backbone.widths[3], width))
        self.head = RetinaNetHead(width, 3 * len(SCALES), classes, norm_layer(group_norm))
        for tower in (self.head.classification_head, self.head.regression_head):
            del tower.conv[convs:]
        self.matcher = Matcher(0.5, 0.4, allow_low_quality_matches=True)

    def _levels(self, images: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each level: logits (B, n, classes), deltas (B, n, 4) and anchors (n, 4)."""
        kinds, places = self.head.classification_head, self.head.regression_head
        return [
            (
                B.per_anchor(kinds.cls_logits(kinds.conv(level)), self.classes),
                B.per_anchor(places.bbox_reg(places.conv(level)), 4),
                B.grid_anchors(level, stride, SCALES),
            )
            for level, stride in zip(self.neck(self.backbone.forward_stages(images)), STRIDES, strict=True)
        ]

    def forward(
        self, images: Tensor, targets: list[B.Target] | None = None, box_loss: str = "l1"
    ) -> Tensor | tuple[Tensor, ...]:
        """Given targets, the loss. Otherwise one image (1, 3, H, W) -> boxes (n, 4), scores (n,) and labels (n,)."""
        levels = self._levels(images)
        return self._detect(levels, images) if targets is None else self._loss(levels, targets, box_loss)

    def run_counted_layers(self, images: Tensor) -> None:
        self._levels(images)

    def _loss(self, levels: list[tuple[Tensor, Tensor, Tensor]], targets: list[B.Target], box_loss: str) -> Tensor:
        all_logits, all_deltas, anchors = (torch.cat(part, -2) for part in zip(*levels, strict=True))
        total, count = anchors.new_zeros(()), 0
        for logits, deltas, target in zip(all_logits, all_deltas, targets, strict=True):
            matched = B.match(anchors, target, self.matcher)
            positive, counted = matched >= 0, matched != B.IGNORED
            wanted = torch.zeros_like(logits)
            wanted[positive] = F.one_hot(target.labels[matched[positive]], self.classes).float()
            total = total + sigmoid_focal_loss(logits[counted], wanted[counted], 0.25, 2, "sum")
            total = total + B.box_loss(deltas[positive], anchors[positive], target.boxes[matched[positive]], box_loss)
            count += int(positive.sum())
        return total / max(1, count)

    def _detect(self, levels: list[tuple[Tensor, Tensor, Tensor]], image: Tensor) -> tuple[Tensor, ...]:
        candidates = []
        for logits, deltas, anchors in levels:
            best = B.best_of(logits.flatten(), _CANDIDATES_A_LEVEL)
            place = best // self.classes
            candidates.append((B.decode(deltas[0][place], anchors[place]), logits.flatten()[best], best % self.classes))
        boxes, logits, labels = (torch.cat(part) for part in zip(*candidates, strict=True))
        boxes, scores = B.clip(boxes, image), logits.sigmoid()
        kept = B.suppress(boxes, scores, labels, (scores > _MIN_SCORE) & B.has_area(boxes), _OVERLAP, DETECTIONS)
        return tuple(x.index_select(0, kept) for x in (boxes, scores, labels))
