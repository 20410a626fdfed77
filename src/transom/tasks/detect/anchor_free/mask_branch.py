"""Mask R-CNN's mask head, with one mask for all classes, so that a new class starts with it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.protocol import Backbone
from transom.tasks.detect import boxes as B
from transom.tasks.detect.anchor_free.layers import conv_maker, doubled
from transom.tasks.detect.anchor_free.refiner import jittered
from transom.tasks.detect.roi import MASK_POOL_SIZE, MASK_SIZE, align, mask_targets, numbered
from transom.tasks.features import StageNorms

_STRIDE, _WIDTH, _CONVS = 4, 64, 3
_JITTER = 0.25  # of a training box's sides, as a share of the refiner's reach


def _silent(inputs: int, outputs: int) -> nn.Conv2d:
    """A projection that starts at zero, so that what it brings needs no pretrained weights."""
    projection = nn.Conv2d(inputs, outputs, 1, bias=False)
    nn.init.zeros_(projection.weight)
    return projection


class Shortcut(nn.Module):
    """Stages 2 and 3 as the backbone gives them. The neck, trained on boxes, keeps little of their outlines."""

    def __init__(self, backbone: Backbone, width: int) -> None:
        super().__init__()
        self.norms = StageNorms(backbone, (1, 2))
        self.laterals = nn.ModuleList(_silent(inputs, width) for inputs in self.norms.widths)

    def forward(self, maps: list[Tensor]) -> Tensor:
        """The backbone's maps -> (B, width, H, W) at stride 8."""
        fine, coarse = (lateral(x) for lateral, x in zip(self.laterals, self.norms(maps), strict=True))
        return fine + doubled(coarse, fine, "bilinear")


class MaskBranch(nn.Module):
    def __init__(self, backbone: Backbone, width: int, group_norm: bool) -> None:
        super().__init__()
        conv = conv_maker(group_norm)
        self.norms = StageNorms(backbone, (0,))
        self.lateral = conv(self.norms.widths[0], width, 1)
        self.shortcut = Shortcut(backbone, width)
        self.layers = nn.Sequential(
            conv(width, _WIDTH, 1),
            *(conv(_WIDTH, _WIDTH, 3) for _ in range(_CONVS)),
            nn.ConvTranspose2d(_WIDTH, _WIDTH // 2, 2, stride=2),
            nn.SiLU(),
            nn.Conv2d(_WIDTH // 2, 1, 1),
        )
        # Those layers see half of a box, which is too little to tell which of two overlapping objects it is for.
        self.overview = nn.Sequential(
            conv(_WIDTH, _WIDTH, 3, stride=2),
            conv(_WIDTH, _WIDTH, 3),
            conv(_WIDTH, _WIDTH, 3, dilation=2),
            _silent(_WIDTH, _WIDTH),
        )

    def fine_map(self, maps: list[Tensor], levels: list[Tensor]) -> Tensor:
        """The backbone's maps and the neck's levels -> (B, C, H, W) at stride 4."""
        detail = self.lateral(self.norms(maps)[0])
        return (detail + doubled(levels[0], detail) + doubled(self.shortcut(maps), detail, "bilinear")).float()

    def forward(self, fine: Tensor, boxes: list[Tensor]) -> Tensor:
        """Logits (sum of n, 28, 28) for each image's boxes (n, 4)."""
        x = self.layers[:2](align(fine, numbered(boxes), MASK_POOL_SIZE, 1 / _STRIDE))
        x = x + F.interpolate(self.overview(x), scale_factor=2.0, mode="bilinear")
        return self.layers[2:](x)[:, 0].float()

    def loss(self, fine: Tensor, matched: Tensor, targets: list[B.Target], masks_an_image: int) -> Tensor:
        """For the cells' matches (B, n). Like the refiner, it learns from jittered true boxes."""
        sampled = [
            B.sample_matches(own.masked_fill(~B.are_outlined(target, own), B.IGNORED), masks_an_image, 1)[1]
            for own, target in zip(matched, targets, strict=True)
        ]
        counts = torch.stack([(owners >= 0).sum() for owners in sampled]).tolist()  # one wait for the whole batch
        regions, wanted = [], []
        for owners, count, target in zip(sampled, counts, targets, strict=True):
            regions.append(jittered(target.boxes[owners[:count]], _JITTER))
            wanted.append(mask_targets(target.masks, owners[:count], regions[-1], MASK_SIZE))
        logits = self(fine, regions)
        return F.binary_cross_entropy_with_logits(logits, torch.cat(wanted), reduction="sum") / max(1, logits.numel())
