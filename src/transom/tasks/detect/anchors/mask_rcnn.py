"""Mask R-CNN (He et al., 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from transom.backbones.protocol import Backbone
from transom.tasks.detect import boxes as B
from transom.tasks.detect.anchors.neck import Neck, norm_layer
from transom.tasks.detect.anchors.proposals import RPN
from transom.tasks.detect.detector import Detector
from transom.tasks.detect.roi import MASK_POOL_SIZE, MASK_SIZE, mask_targets, pool_regions
from transom.tasks.detect.settings import MaskHead
from transom.tasks.parts.predictor import ClassRows

_BOX_SIZE = 7
_WEIGHTS = (10.0, 5.0)


class MaskRCNN(Detector):
    score_bias = "box_predictor.cls_score.bias", slice(1, None)

    def __init__(self, backbone: Backbone, classes: int, head: MaskHead) -> None:
        super().__init__(backbone, classes, head)
        self.regions, width = head.regions, head.head_width
        self.neck = Neck(backbone, (0, 1, 2, 3), width, LastLevelMaxPool())
        self.proposer = RPN(width, head.proposals, head.anchor_size)
        self.box_head = TwoMLPHead(width * _BOX_SIZE**2, 4 * width)
        self.box_predictor = FastRCNNPredictor(4 * width, classes + 1)  # class 0 is the background
        self.mask_head = MaskRCNNHeads(width, [width] * head.head_convs, 1, norm_layer(head.group_norm))
        self.mask_predictor = MaskRCNNPredictor(width, width, classes)
        nn.init.normal_(self.box_predictor.cls_score.weight, std=0.01)
        nn.init.normal_(self.box_predictor.bbox_pred.weight, std=0.001)
        nn.init.normal_(self.mask_predictor.mask_fcn_logits.weight, std=0.001)

    def box_outputs(self, levels: list[Tensor], boxes: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Logits (n, 1 + classes) and deltas (n, classes, 4)."""
        logits, deltas = self.box_predictor(self.box_head(pool_regions(levels, boxes, _BOX_SIZE)))
        return logits.float(), deltas.float().unflatten(1, (self.classes + 1, 4))[:, 1:]

    def mask_logits(self, levels: list[Tensor], boxes: list[Tensor], labels: Tensor) -> Tensor:
        """(n, 28, 28), each for its own class."""
        logits = self.mask_predictor(self.mask_head(pool_regions(levels, boxes, MASK_POOL_SIZE))).float()
        return logits[torch.arange(labels.shape[0], device=labels.device), labels]

    def class_rows(self) -> ClassRows:
        rows = torch.arange(self.classes, device="cpu")[:, None]
        return {
            self.box_predictor.cls_score: rows + 1,
            self.box_predictor.bbox_pred: 4 * (rows + 1) + torch.arange(4),
            self.mask_predictor.mask_fcn_logits: rows,
        }

    def run_counted_layers(self, images: Tensor) -> None:
        levels = self.neck(self.backbone.forward_stages(images))
        self.proposer.head(levels)
        width = levels[0].shape[1]
        self.box_predictor(self.box_head(images.new_zeros(self.proposer.count, width, _BOX_SIZE, _BOX_SIZE)))
        self.mask_predictor(self.mask_head(images.new_zeros(self.detections, width, MASK_POOL_SIZE, MASK_POOL_SIZE)))

    def loss(self, maps: list[Tensor], images: Tensor, targets: list[B.Target], box_loss: str) -> Tensor:
        levels = self.neck(maps)
        proposals, loss = self.proposer(levels, images, targets, box_loss)
        return loss + self._region_loss([level.float() for level in levels[:4]], proposals, targets, box_loss)

    def _sample_regions(self, proposals: Tensor, target: B.Target) -> tuple[Tensor, Tensor]:
        """Boxes (n, 4) to train on, positives first, and their matches (n,)."""
        boxes = torch.cat([proposals, target.boxes])
        matched = B.match(boxes, target, 0.5, 0.5).masked_fill(~B.has_area(boxes), B.IGNORED)
        chosen, matched = B.sample_matches(matched, self.regions, 0.25)
        return boxes[chosen], matched

    def _region_loss(
        self, levels: list[Tensor], proposals: list[Tensor], targets: list[B.Target], box_loss: str
    ) -> Tensor:
        sampled = [self._sample_regions(*pair) for pair in zip(proposals, targets, strict=True)]
        counts = torch.stack([(matched >= 0).sum() for _, matched in sampled]).tolist()  # one wait for the whole batch
        logits, deltas = self.box_outputs(levels, [boxes for boxes, _ in sampled])
        moves = deltas.split([len(boxes) for boxes, _ in sampled])
        classes, positives, labels, true_masks, known, moved = [], [], [], [], [], logits.new_zeros(())
        for (boxes, matched), target, count, move in zip(sampled, targets, counts, moves, strict=True):
            true_boxes, true_labels = B.matched_objects(target, matched)
            classes.append(torch.where(matched == B.IGNORED, matched, (true_labels + 1) * (matched >= 0)))
            positives.append(boxes[:count])
            labels.append(true_labels[:count])
            true_masks.append(mask_targets(target.masks, matched[:count], boxes[:count], MASK_SIZE))
            known.append(B.are_outlined(target, matched[:count])[:, None, None].float())
            own = move[torch.arange(count, device=move.device), labels[-1]]
            moved = moved + B.box_loss(own, boxes[:count], true_boxes[:count], box_loss, _WEIGHTS).sum()
        masks, wanted = self.mask_logits(levels, positives, torch.cat(labels)), torch.cat(classes)
        # Sums over nothing are zero and still reach every parameter, so a rank with no objects keeps in step.
        outlined = F.binary_cross_entropy_with_logits(masks, torch.cat(true_masks), torch.cat(known), reduction="sum")
        named = F.cross_entropy(logits, wanted, ignore_index=B.IGNORED, reduction="sum")
        return (named + moved) / (wanted != B.IGNORED).sum().clamp(min=1) + outlined / max(1, masks.numel())

    def detect(self, maps: list[Tensor], images: Tensor) -> list[tuple[Tensor, ...]]:
        levels = self.neck(maps)
        return [
            self._objects([level[index : index + 1].float() for level in levels[:4]], proposals, images)
            for index, proposals in enumerate(self.proposer(levels, images)[0])
        ]

    def _objects(self, levels: list[Tensor], proposals: Tensor, image: Tensor) -> tuple[Tensor, ...]:
        proposals = B.with_spare(proposals)
        logits, deltas = self.box_outputs(levels, [proposals])
        scores = (logits.softmax(1)[:, 1:] * B.has_area(proposals)[:, None]).flatten()
        anchors = proposals[:, None].expand(-1, self.classes, -1).flatten(0, 1)
        boxes = B.clip(B.decode(deltas.flatten(0, 1), anchors, _WEIGHTS), image)
        labels = torch.arange(scores.shape[0], device=scores.device) % self.classes
        kept = B.best_detections(boxes, scores, labels, self.detections)
        boxes = B.clip(B.vote(boxes, scores, labels, kept), image) if self.box_voting else boxes.index_select(0, kept)
        scores, labels = B.take(kept, scores, labels)
        masks = self.mask_logits(levels, [B.with_spare(boxes)], B.with_spare(labels))
        return boxes, scores, labels, masks[:-1].sigmoid()
