"""RetinaNet (Lin et al., 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.ops import sigmoid_focal_loss
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from transom.backbones.protocol import Backbone
from transom.ops.tracing import without_autocast
from transom.tasks.detect import boxes as B
from transom.tasks.detect.anchors.neck import Neck, norm_layer
from transom.tasks.detect.detector import Detector
from transom.tasks.detect.settings import BoxHead
from transom.tasks.parts.predictor import ClassRows

STRIDES = (8, 16, 32, 64, 128)
_SIZES_A_LEVEL = 3
_CANDIDATES_A_DETECTION = 10  # on each level


class _CoarseLevels(LastLevelP6P7):
    """P6 from the last stage, then P7."""

    def forward(self, p: list[Tensor], c: list[Tensor], names: list[str]) -> tuple[list[Tensor], list[str]]:
        # In bf16, oneDNN gives garbage for the weight gradient of a strided convolution of a map one cell wide.
        with without_autocast(c[-1]):
            p6 = self.p6(c[-1].to(self.p6.weight.dtype))
            return [*p, p6, self.p7(F.relu(p6))], [*names, "p6", "p7"]


class RetinaNet(Detector):
    score_bias = "head.classification_head.cls_logits.bias", slice(None)

    def __init__(self, backbone: Backbone, classes: int, head: BoxHead) -> None:
        super().__init__(backbone, classes, head)
        width = head.head_width
        self.scales = [head.anchor_size / STRIDES[0] * 2 ** (step / _SIZES_A_LEVEL) for step in range(_SIZES_A_LEVEL)]
        self.neck = Neck(backbone, (1, 2, 3), width, _CoarseLevels(backbone.widths[3], width))
        self.head = RetinaNetHead(width, 3 * _SIZES_A_LEVEL, classes, norm_layer(head.group_norm))
        for tower in (self.head.classification_head, self.head.regression_head):
            del tower.conv[head.head_convs :]

    def _levels(self, maps: list[Tensor]) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each level: logits (B, n, classes), deltas (B, n, 4) and anchors (n, 4)."""
        kinds, places = self.head.classification_head, self.head.regression_head
        return [
            (
                B.per_anchor(kinds.cls_logits(kinds.conv(level)), self.classes),
                B.per_anchor(places.bbox_reg(places.conv(level)), 4),
                B.grid_anchors(level, stride, self.scales),
            )
            for level, stride in zip(self.neck(maps), STRIDES, strict=True)
        ]

    def class_rows(self) -> ClassRows:
        layer = self.head.classification_head.cls_logits
        return {layer: torch.arange(layer.out_channels, device="cpu").view(-1, self.classes).T}

    def run_counted_layers(self, images: Tensor) -> None:
        self._levels(self.backbone.forward_stages(images))

    def loss(self, maps: list[Tensor], images: Tensor, targets: list[B.Target], box_loss: str) -> Tensor:
        all_logits, all_deltas, anchors = (torch.cat(part, -2) for part in zip(*self._levels(maps), strict=True))
        total, count = anchors.new_zeros(2).unbind()
        for logits, deltas, target in zip(all_logits, all_deltas, targets, strict=True):
            matched = B.match(anchors, target, 0.5, 0.4, rescue=True)
            positive, (boxes, labels) = matched >= 0, B.matched_objects(target, matched)
            wanted = torch.zeros_like(logits).scatter_(1, labels[:, None], positive[:, None].float())
            named = sigmoid_focal_loss(logits, wanted, 0.25, 2).sum(1) * (matched != B.IGNORED)
            total = total + (named + B.box_loss(deltas, anchors, boxes, box_loss) * positive).sum()
            count = count + positive.sum()
        return total / count.clamp(min=1)

    def detect(self, maps: list[Tensor], images: Tensor) -> list[tuple[Tensor, ...]]:
        levels = self._levels(maps)
        return [self._objects(levels, index, images) for index in range(images.shape[0])]

    def _objects(self, levels: list[tuple[Tensor, Tensor, Tensor]], index: int, images: Tensor) -> tuple[Tensor, ...]:
        candidates = []
        for all_logits, deltas, anchors in levels:
            logits = all_logits[index].flatten()
            best = B.best_of(logits, _CANDIDATES_A_DETECTION * self.detections)
            place = best // self.classes
            candidates.append((B.decode(deltas[index][place], anchors[place]), logits[best], best % self.classes))
        boxes, logits, labels = (torch.cat(part) for part in zip(*candidates, strict=True))
        found = B.clip(boxes, images), logits.sigmoid(), labels
        return B.take(B.best_detections(*found, self.detections), *found)
