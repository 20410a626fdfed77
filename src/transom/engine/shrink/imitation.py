"""What a student must say as its teacher does, for each kind of head."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.protocol import Backbone, Stages
from transom.backbones.pyramid import Pyramid
from transom.errors import InputError
from transom.tasks.detect.anchor_free.network import AnchorFree, AnchorFreeWithMasks
from transom.tasks.detect.anchors.mask_rcnn import MaskRCNN
from transom.tasks.detect.anchors.retinanet import RetinaNet
from transom.tasks.segment.point_head import PointNet
from transom.tasks.segment.upernet import UPerNet

_BOXES_AN_IMAGE = 8
_LEAST_VARIANCE = 0.05
_SIDES_WEIGHT, _MASK_WEIGHT = 0.5, 8  # of each side, and of a mask; about as in training


class Output(NamedTuple):
    values: Tensor  # (..., K)
    weights: Tensor  # (...): how much each counts, if these are the teacher's
    are_logits: bool = True  # of a softmax over K. Otherwise the squared error counts


class Said(NamedTuple):
    outputs: list[Output]
    boxes: Tensor | None = None  # (B, n, 4), where a detector took a closer look


def divergence(student: Said, teacher: Said) -> Tensor:
    """Summed over the images."""
    parts = []
    for ours, (theirs, weights, are_logits) in zip(student.outputs, teacher.outputs, strict=True):
        if are_logits:
            gaps = F.kl_div(ours.values.log_softmax(-1), theirs.log_softmax(-1), reduction="none", log_target=True)
        else:
            gaps = (ours.values - theirs).square() / 2
        parts.append((weights * gaps.sum(-1)).sum())
    return torch.stack(parts).sum()


def map_error(ours: list[Tensor], theirs: list[Tensor]) -> Tensor:
    """Of normalised maps (B, H, W, C) of any sizes, as a share of each channel's variance. Summed over the images."""
    errors = []
    for pair in zip(ours, theirs, strict=True):
        own, wanted = (F.layer_norm(x.float(), x.shape[3:]).permute(0, 3, 1, 2) for x in pair)
        wanted = F.interpolate(wanted, own.shape[2:], mode="bilinear")
        variances = wanted.var((0, 2, 3), correction=0) + _LEAST_VARIANCE
        errors.append(((own - wanted).square().mean((0, 2, 3)) / variances).mean())
    return len(ours[0]) * torch.stack(errors).mean()


def probe(said: Said) -> Tensor:
    """A random sum of the outputs. Half the square of a small change in it is, on average, that change's divergence."""
    parts = []
    for values, weights, are_logits in said.outputs:
        noise = torch.randn(values.shape).sign().to(values.device)
        if are_logits:
            chances = values.detach().softmax(-1)
            noise *= chances.sqrt()
            noise -= chances * noise.sum(-1, keepdim=True)
        parts.append((weights.sqrt()[..., None] * noise * values).sum())
    return torch.stack(parts).sum()


class Once:
    """A backbone whose result for one batch serves several heads or losses. `maps` are that result, if it is known."""

    def __init__(self, backbone: Stages, maps: list[Tensor] | None = None) -> None:
        self.backbone, self.maps = backbone, maps
        self.logits: Tensor | None = None

    def __call__(self, images: Tensor, /) -> Tensor:
        if self.logits is None:
            if isinstance(self.backbone, Pyramid):
                self.logits = self.backbone.classify(self.forward_stages(images))
            else:
                self.logits = self.backbone(images)
        return self.logits

    def forward_stages(self, images: Tensor, /) -> list[Tensor]:
        if self.maps is None:
            self.maps = self.backbone.forward_stages(images)
        return self.maps


class Imitation(ABC):
    shares_scale = False  # whether the teacher must see the student's very pixels, and not the image at its own scale
    can_thin = True  # whether `head_width` may be lowered
    has_linear_head = False
    mended_share = 0.0  # of what a cut loses, which distilling wins back. It wins back no lost pixels
    least_crop = 0  # in distilling, where the images are as large
    # Over the task's default recipe, for a student that was cut. Steps would only add noise to its early stages.
    mending: ClassVar[dict[str, Any]] = {"frozen_stages": 2}

    @abstractmethod
    def said(self, network: Any, backbone: Stages, images: Tensor, teacher: Said | None = None) -> Said:
        """The teacher's outputs or, given those, a student's for the same places."""

    def resized_targets(self, targets: Any, size: tuple[int, int]) -> Any:
        """A batch's targets, for its images at another size."""
        return targets


class LogitImitation(Imitation):
    """A model is sure of its training images, so its logits tell more than its scores (Kim et al., 2021)."""

    can_thin, has_linear_head = False, True
    mending: ClassVar[dict[str, Any]] = Imitation.mending | {"start_share": 0.5}

    def said(self, network: Any, backbone: Stages, images: Tensor, teacher: Said | None = None) -> Said:
        logits = backbone(images).float()
        return Said([Output(logits, torch.full_like(logits[:, 0], 2 / logits.shape[1]), are_logits=False)])


class PixelImitation(Imitation):
    """Least squares has left little to mend, and steps at training's rate would undo it."""

    least_crop = 528  # the parent is a poor teacher of small crops
    mending: ClassVar[dict[str, Any]] = {"lr": 5e-5, "start_share": 0.5}

    def said(self, network: Any, backbone: Stages, images: Tensor, teacher: Said | None = None) -> Said:
        logits = network.heads(backbone.forward_stages(images))[0].float()
        if teacher and logits.shape[2:] != teacher.outputs[0].weights.shape[1:]:
            logits = F.interpolate(logits, teacher.outputs[0].weights.shape[1:], mode="bilinear")
        logits = logits.permute(0, 2, 3, 1)
        chances = logits.detach().softmax(3)
        weights = chances @ (chances.mean((0, 1, 2)) + 1e-3).rsqrt()  # a small class counts as much in the score
        return Said([Output(logits, weights * (len(images) / weights.sum()))])

    def resized_targets(self, targets: Tensor, size: tuple[int, int]) -> Tensor:
        return F.interpolate(targets[:, None], size, mode="nearest-exact")[:, 0]


def _yes_or_no(logits: Tensor) -> Tensor:
    return F.pad(logits.float()[..., None], (0, 1))


class CellImitation(Imitation):
    """Each cell's score and box, and the closer looks at some boxes that the teacher found."""

    shares_scale, mended_share = True, 0.6

    def said(self, network: AnchorFree, backbone: Stages, images: Tensor, teacher: Said | None = None) -> Said:
        seen = network.look(backbone.forward_stages(images))
        cells, scores = seen.cells, seen.cells.logits.detach().sigmoid().amax(2)
        unit = 1 / scores.sum(1).mean().clamp(min=1)
        outputs = [
            Output(_yes_or_no(cells.logits), unit),
            Output(cells.bins, (_SIDES_WEIGHT * unit * scores)[..., None]),
        ]
        if teacher:
            boxes, shares = teacher.boxes, scores.new_ones(())
        else:
            chosen = (scores.square() + 1e-9).multinomial(_BOXES_AN_IMAGE, replacement=True)
            boxes = cells.boxes().detach().take_along_dim(chosen[..., None], 1)
            shares = (unit * scores.sum(1) / _BOXES_AN_IMAGE).repeat_interleave(_BOXES_AN_IMAGE)
        assert boxes is not None
        if network.refiner:
            sides = network.refiner(network.refiner.fine_map(seen.maps, seen.levels), list(boxes))
            outputs.append(Output(sides, _SIDES_WEIGHT * shares[..., None]))
        if network.namer and network.classes > 1:
            outputs.append(Output(network.namer(seen.maps, list(boxes)), shares))
        if isinstance(network, AnchorFreeWithMasks):
            masks = network.mask(network.mask.fine_map(seen.maps, seen.levels), list(boxes)).flatten(1)
            outputs.append(Output(_yes_or_no(masks), _MASK_WEIGHT / masks.shape[1] * shares[..., None]))
        return Said(outputs, boxes)


class NeckImitation(Imitation):
    """The neck's maps, for the papers' detectors."""

    shares_scale, can_thin = True, False

    def said(self, network: Any, backbone: Stages, images: Tensor, teacher: Said | None = None) -> Said:
        levels = [x.float().permute(0, 2, 3, 1) for x in network.neck(backbone.forward_stages(images))]
        energy = torch.stack([x.detach().square().sum() for x in levels]).sum() / len(images)
        return Said([Output(x, 10 / energy.clamp(min=1e-12), are_logits=False) for x in levels])


_BY_NETWORK: dict[tuple[type[nn.Module], ...], type[Imitation]] = {
    (Backbone,): LogitImitation,
    (PointNet, UPerNet): PixelImitation,
    (AnchorFree,): CellImitation,
    (RetinaNet, MaskRCNN): NeckImitation,
}


def imitation_for(network: nn.Module) -> Imitation:
    """The networks that have none are those with a bank of features."""
    for kinds, imitation in _BY_NETWORK.items():
        if isinstance(network, kinds):
            return imitation()
    raise InputError(
        "this model cannot be shrunk: it finds what is unlike its good images, and needs the very features that those "
        "do not show. For a faster one, train it again with a smaller --model or --image-size"
    )
