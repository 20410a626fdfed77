"""Mask R-CNN (He et al., 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection._utils import Matcher
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from transom.backbones.pyramid import Pyramid
from transom.tasks.detect import boxes as B
from transom.tasks.detect.neck import Neck, norm_layer
from transom.tasks.detect.proposals import RPN
from transom.tasks.detect.roi import mask_targets, pool_regions

_BOX_SIZE, _MASK_SIZE = 7, 14
_VOTING_OVERLAP = 0.6
_WEIGHTS = (10.0, 5.0)
_MIN_SCORE, _OVERLAP, DETECTIONS = 0.05, 0.5, 100


class MaskRCNN(nn.Module):
    def __init__(
        self,
        backbone: Pyramid,
        classes: int,
        width: int = 256,
        convs: int = 4,
        group_norm: bool = False,
        proposals: int = 1000,
        regions: int = 512,
        box_voting: bool = False,
    ) -> None:
        super().__init__()
        self.backbone, self.classes, self.regions, self.box_voting = backbone, classes, regions, box_voting
        self.neck = Neck(backbone, (0, 1, 2, 3), width, LastLevelMaxPool())
        self.proposer = RPN(width, proposals)
        self.box_head = TwoMLPHead(width * _BOX_SIZE**2, 4 * width)
        self.box_predictor = FastRCNNPredictor(4 * width, classes + 1)  # class 0 is the background
        self.mask_head = MaskRCNNHeads(width, [width] * convs, 1, norm_layer(group_norm))
        self.mask_predictor = MaskRCNNPredictor(width, width, classes)
        self.matcher = Matcher(0.5, 0.5)
        nn.init.normal_(self.box_predictor.cls_score.weight, std=0.01)
        nn.init.normal_(self.box_predictor.bbox_pred.weight, std=0.001)
        nn.init.normal_(self.mask_predictor.mask_fcn_logits.weight, std=0.001)

    def box_outputs(self, levels: list[Tensor], boxes: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Logits (n, 1 + classes) and deltas (n, classes, 4)."""
        logits, deltas = self.box_predictor(self.box_head(pool_regions(levels, boxes, _BOX_SIZE)))
        return logits.float(), deltas.float().unflatten(1, (self.classes + 1, 4))[:, 1:]

    def mask_logits(self, levels: list[Tensor], boxes: list[Tensor], labels: Tensor) -> Tensor:
        """(n, 28, 28), each for its own class."""
        logits = self.mask_predictor(self.mask_head(pool_regions(levels, boxes, _MASK_SIZE))).float()
        return logits[torch.arange(labels.shape[0], device=labels.device), labels]

    def forward(
        self, images: Tensor, targets: list[B.Target] | None = None, box_loss: str = "l1"
    ) -> Tensor | tuple[Tensor, ...]:
        """Given targets, the loss. Otherwise one image (1, 3, H, W) -> boxes, scores, labels and masks (n, 28, 28)."""
        levels = self.neck(self.backbone.forward_stages(images))
        proposals, loss = self.proposer(levels, images, targets, box_loss)
        levels = [level.float() for level in levels[:4]]
        if targets is None:
            return self._detect(levels, proposals[0], images)
        return loss + self._loss(levels, proposals, targets, box_loss)

    def run_counted_layers(self, images: Tensor) -> None:
        """Every layer, with as many proposals and detections as there can be."""
        levels = self.neck(self.backbone.forward_stages(images))
        self.proposer.head(levels)
        width = levels[0].shape[1]
        self.box_predictor(self.box_head(images.new_zeros(self.proposer.count, width, _BOX_SIZE, _BOX_SIZE)))
        self.mask_predictor(self.mask_head(images.new_zeros(DETECTIONS, width, _MASK_SIZE, _MASK_SIZE)))

    def _loss(self, levels: list[Tensor], proposals: list[Tensor], targets: list[B.Target], box_loss: str) -> Tensor:
        sampled, wanted, positives, true_boxes, true_masks = [], [], [], [], []
        for boxes, target in zip(proposals, targets, strict=True):
            boxes = torch.cat([boxes, target.boxes])
            matched = B.match(boxes, target, self.matcher)
            found, background = B.sample_matches(matched, self.regions, 0.25)
            sampled.append(boxes[torch.cat([found, background])])
            wanted += [target.labels[matched[found]] + 1, torch.zeros_like(background)]
            positives.append(boxes[found])
            true_boxes.append(target.boxes[matched[found]])
            true_masks.append(mask_targets(target.masks, matched[found], boxes[found], 2 * _MASK_SIZE))
        classes = torch.cat(wanted)
        rows = classes.nonzero()[:, 0]
        labels, (logits, deltas) = classes[rows] - 1, self.box_outputs(levels, sampled)
        moved = B.box_loss(deltas[rows, labels], torch.cat(positives), torch.cat(true_boxes), box_loss, _WEIGHTS)
        masks = self.mask_logits(levels, positives, labels)
        # Sums over nothing are zero and still reach every parameter, so a rank with no objects keeps in step.
        outlined = F.binary_cross_entropy_with_logits(masks, torch.cat(true_masks), reduction="sum")
        named = F.cross_entropy(logits, classes, reduction="sum")
        return (named + moved) / max(1, len(classes)) + outlined / max(1, masks.numel())

    def _detect(self, levels: list[Tensor], proposals: Tensor, image: Tensor) -> tuple[Tensor, ...]:
        # A spare box rides through each head, because runtimes stumble over empty tensors. It has no area.
        proposals = _with_spare(proposals)
        logits, deltas = self.box_outputs(levels, [proposals])
        scores = logits.softmax(1)[:, 1:].flatten()
        anchors = proposals[:, None].expand(-1, self.classes, -1).flatten(0, 1)
        boxes = B.clip(B.decode(deltas.flatten(0, 1), anchors, _WEIGHTS), image)
        labels = torch.arange(scores.shape[0], device=scores.device) % self.classes
        kept = B.suppress(boxes, scores, labels, (scores > _MIN_SCORE) & B.has_area(boxes), _OVERLAP, DETECTIONS)
        if self.box_voting:
            boxes = B.clip(B.vote(boxes, scores, labels, F.pad(kept, (0, 1)), _VOTING_OVERLAP)[:-1], image)
        else:
            boxes = boxes.index_select(0, kept)
        scores, labels = scores.index_select(0, kept), labels.index_select(0, kept)
        masks = self.mask_logits(levels, [_with_spare(boxes)], _with_spare(labels))
        return boxes, scores, labels, masks[:-1].sigmoid()


def _with_spare(x: Tensor) -> Tensor:
    return torch.cat([x, x.new_zeros(1, *x.shape[1:])])
