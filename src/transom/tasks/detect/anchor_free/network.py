"""A one-stage detector. Each cell scores the classes, and gives its distance to a box's four sides."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss

from transom.backbones.protocol import Backbone
from transom.tasks.detect import boxes as B
from transom.tasks.detect.anchor_free.assignment import assign
from transom.tasks.detect.anchor_free.layers import TwoWayNeck, conv_maker
from transom.tasks.detect.anchor_free.mask_branch import MaskBranch
from transom.tasks.detect.anchor_free.namer import NAMER_JITTER, Namer
from transom.tasks.detect.anchor_free.refiner import GIOU_WEIGHT, SideRefiner, jittered
from transom.tasks.detect.detector import Detector
from transom.tasks.detect.settings import BoxHead, MaskHead
from transom.tasks.parts.predictor import ClassRows

STRIDES = (8, 16, 32)
# A distance is a distribution over bins (Li et al., 2020). Ours widen outwards, to reach 36 strides.
_BINS, _BINS_AN_E_FOLD, _EVEN_UP_TO = 16, 6.5, 4
_FIRST_SCORE = 0.01
_MASK_WEIGHT = 8
_CANDIDATES_A_DETECTION = 20
_OVERLAP, _REFINED_OVERLAP = 0.6, 0.7


class CellOutputs(NamedTuple):
    """What the n cells of all levels say."""

    logits: Tensor  # (B, n, classes)
    bins: Tensor  # (B, n, 4, bins): logits for the left, top, right and bottom side
    points: Tensor  # (n, 2): their centres
    strides: Tensor  # (n, 1)

    def boxes(self) -> Tensor:
        """(B, n, 4)."""
        place = (self.bins.softmax(3) * torch.arange(_BINS, device=self.bins.device)).sum(3)
        distances = _EVEN_UP_TO * ((place / _BINS_AN_E_FOLD).exp() - 1) * self.strides
        return torch.cat([self.points - distances[..., :2], self.points + distances[..., 2:]], 2)

    def bin_loss(self, boxes: Tensor) -> Tensor:
        """(B, n): the cross-entropy against the two bins around each side of `boxes` (B, n, 4)."""
        distances = torch.cat([self.points - boxes[..., :2], boxes[..., 2:] - self.points], 2) / self.strides
        return B.binned_loss(self.bins, _BINS_AN_E_FOLD * (distances.clamp(min=0) / _EVEN_UP_TO).log1p())


class Looked(NamedTuple):
    maps: list[Tensor]  # the backbone's
    levels: list[Tensor]  # the neck's
    cells: CellOutputs


class AnchorFree(Detector):
    score_bias = "class_logits.bias", slice(None)

    def __init__(self, backbone: Backbone, classes: int, head: BoxHead) -> None:
        super().__init__(backbone, classes, head)
        conv, width = conv_maker(head.group_norm), head.head_width
        self.found_classes = 1 if head.name_boxes else classes
        self.neck = TwoWayNeck(backbone, width, head.group_norm)
        self.tower = nn.Sequential(*(conv(width, width, 3) for _ in range(head.head_convs - 1)))
        self.class_tower, self.class_logits = conv(width, width, 1), nn.Conv2d(width, self.found_classes, 1)
        self.box_tower, self.box_bins = conv(width, width, 3), nn.Conv2d(width, 4 * _BINS, 1)
        self.refiner = SideRefiner(backbone, width) if head.refine_sides else None
        self.namer = Namer(backbone, classes) if head.name_boxes else None
        with torch.no_grad():
            self.class_logits.weight.normal_(std=0.01)
            self.get_parameter("class_logits.bias").fill_(math.log(_FIRST_SCORE / self.found_classes))
            self.get_parameter("box_bins.bias").copy_(torch.linspace(2, -2, _BINS).repeat(4))  # boxes start small

    def _cells(self, levels: list[Tensor]) -> CellOutputs:
        parts = []
        for level, stride in zip(levels, STRIDES, strict=True):
            shared, points = self.tower(level), B.cell_centres(level, stride)
            logits = B.per_anchor(self.class_logits(self.class_tower(shared)), self.found_classes)
            bins = B.per_anchor(self.box_bins(self.box_tower(shared)), 4 * _BINS)
            parts.append((logits, bins, points, torch.full_like(points[:, :1], stride)))
        logits, bins, points, strides = (torch.cat(part, -2) for part in zip(*parts, strict=True))
        return CellOutputs(logits, bins.unflatten(2, (4, _BINS)), points, strides)

    def look(self, maps: list[Tensor]) -> Looked:
        levels = self.neck(maps)
        return Looked(maps, levels, self._cells(levels))

    def class_rows(self) -> ClassRows:
        return {
            self.namer.logits if self.namer else self.class_logits: torch.arange(self.classes, device="cpu")[:, None]
        }

    def run_counted_layers(self, images: Tensor) -> None:
        self._run_on_regions(self.look(self.backbone.forward_stages(images)), images.new_zeros(self.detections, 4))

    def _run_on_regions(self, seen: Looked, boxes: Tensor) -> None:
        if self.refiner:
            self.refiner(self.refiner.fine_map(seen.maps, seen.levels), [boxes])
        if self.namer:
            self.namer(seen.maps, [boxes])

    def loss(self, maps: list[Tensor], images: Tensor, targets: list[B.Target], box_loss: str) -> Tensor:
        return self._box_loss(self.look(maps), targets)[0]

    def _box_loss(self, seen: Looked, targets: list[B.Target]) -> tuple[Tensor, Tensor]:
        """The loss, and each cell's match (B, n)."""
        cells = seen.cells
        boxes, rows = cells.boxes(), []
        for logits, own, target in zip(cells.logits, boxes, targets, strict=True):
            if self.namer:
                target = target._replace(labels=torch.zeros_like(target.labels))
            matched, scores = assign(logits, own, cells.points, target)
            rows.append((matched, scores, *B.matched_objects(target, matched)))
        matched, scores, true_boxes, labels = (torch.stack(column) for column in zip(*rows, strict=True))
        wanted = torch.zeros_like(cells.logits).scatter_(2, labels[..., None], scores[..., None])
        counted = (matched != B.IGNORED)[..., None].float()
        named = F.binary_cross_entropy_with_logits(cells.logits, wanted, counted, reduction="sum")
        overlap_loss = generalized_box_iou_loss(boxes, true_boxes)
        placed = (scores * (GIOU_WEIGHT * overlap_loss + cells.bin_loss(true_boxes))).sum()
        loss = (named + placed) / scores.sum().clamp(min=len(targets))
        if self.refiner:
            fine = self.refiner.fine_map(seen.maps, seen.levels)
            loss = loss + self.refiner.loss(fine, matched, true_boxes)
        if self.namer and self.namer.logits.weight.requires_grad:
            rough = [jittered(target.boxes, NAMER_JITTER) for target in targets]
            loss = loss + self.namer.loss(seen.maps, rough, torch.cat([target.labels for target in targets]))
        return loss, matched

    def detect(self, maps: list[Tensor], images: Tensor) -> list[tuple[Tensor, ...]]:
        return self._objects(self.look(maps), images)

    def _objects(self, seen: Looked, images: Tensor) -> list[tuple[Tensor, ...]]:
        all_boxes, found = seen.cells.boxes(), list[tuple[Tensor, ...]]()
        fine = self.refiner.fine_map(seen.maps, seen.levels) if self.refiner else None
        for index in range(images.shape[0]):
            logits = seen.cells.logits[index].flatten()
            best = B.best_of(logits, _CANDIDATES_A_DETECTION * self.detections)
            boxes, scores = B.clip(all_boxes[index][best // self.found_classes], images), logits[best].sigmoid()
            kept = B.best_detections(boxes, scores, labels := best % self.found_classes, self.detections, _OVERLAP)
            boxes = B.vote(boxes, scores, labels, kept) if self.box_voting else boxes.index_select(0, kept)
            boxes, (scores, labels) = B.clip(boxes, images), B.take(kept, scores, labels)
            if self.refiner and fine is not None:
                boxes = B.clip(self.refiner.refined(fine[index : index + 1], boxes), images)
                # Two boxes may have moved onto one object, or a speck out of the image.
                kept = B.best_detections(boxes, scores, labels, self.detections, _REFINED_OVERLAP)
                boxes, scores, labels = B.take(kept, boxes, scores, labels)
            if self.namer and self.classes > 1:
                boxes, scores, labels = self._named(
                    self.namer, [x[index : index + 1] for x in seen.maps], boxes, scores
                )
            found.append((boxes, scores, labels))
        return found

    def _named(self, namer: Namer, maps: list[Tensor], boxes: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
        """One image's boxes (n, 4), each under its likely classes, among which its score (n,) is shared."""
        chances = namer(maps, [B.with_spare(boxes.detach())])[:-1].softmax(1)
        scores = (scores[:, None] * chances).flatten()
        likeliest = (chances >= chances.amax(1, keepdim=True)).flatten()
        rows = ((scores > B.MIN_SCORE) | likeliest).nonzero()[:, 0]
        rows = rows.index_select(0, B.best_of(scores.index_select(0, rows), self.detections))
        return boxes.index_select(0, rows // self.classes), scores.index_select(0, rows), rows % self.classes


class AnchorFreeWithMasks(AnchorFree):
    def __init__(self, backbone: Backbone, classes: int, head: MaskHead) -> None:
        super().__init__(backbone, classes, head)
        self.masks_an_image = head.regions // 4  # as many as Mask R-CNN has positives
        self.mask = MaskBranch(backbone, head.head_width, head.group_norm)

    def _run_on_regions(self, seen: Looked, boxes: Tensor) -> None:
        super()._run_on_regions(seen, boxes)
        self.mask(self.mask.fine_map(seen.maps, seen.levels), [boxes])

    def loss(self, maps: list[Tensor], images: Tensor, targets: list[B.Target], box_loss: str) -> Tensor:
        seen = self.look(maps)
        loss, matched = self._box_loss(seen, targets)
        fine = self.mask.fine_map(seen.maps, seen.levels)
        return loss + _MASK_WEIGHT * self.mask.loss(fine, matched, targets, self.masks_an_image)

    def detect(self, maps: list[Tensor], images: Tensor) -> list[tuple[Tensor, ...]]:
        seen = self.look(maps)
        fine = self.mask.fine_map(seen.maps, seen.levels)
        return [
            (*found, self.mask(fine[index : index + 1], [B.with_spare(found[0])])[:-1].sigmoid())
            for index, found in enumerate(self._objects(seen, images))
        ]
