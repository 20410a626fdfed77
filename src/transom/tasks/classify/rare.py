"""Two classes, of which one has only a few images.

A few defects do not show what the next will look like. So beside a linear head, the model has a bank of the common
class's patches, and an image's distance from it speaks for the rare class.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.protocol import Backbone
from transom.console import log
from transom.data.dataset import Sample
from transom.errors import InputError
from transom.ops.tracing import without_autocast
from transom.tasks.anomaly.bank import STAGE, USUAL_SIZE, PatchBank, normalised, owner_numbers
from transom.tasks.classify.calibration import MOST_FALSE_ALARMS, RARE
from transom.tasks.parts import Objective, Outputs
from transom.tasks.parts.fitting import Features, HeadFit
from transom.tasks.pixels import Shape
from transom.tasks.ridge import balancing_weights, fit_linear

_MOST_RARE, _LEAST_COMMON = 30, 20  # training images. With more of the rare class, fine-tuning can learn it
_PRIOR_IMAGES, _PRIOR_GAPS = 4, (0.0, 1.5)  # before any rare image: the gaps expected of the linear head and the bank


def rare_class(samples: Iterable[Sample], classes: int) -> int | None:
    """The one of two classes that has too few `samples` to be learnt by itself, if there is one."""
    counts = Counter(sample.label for sample in samples)
    if not classes == len(counts) == 2:
        return None
    (_, many), (label, few) = counts.most_common()
    return label if few <= min(_MOST_RARE, RARE * (few + many)) and many >= _LEAST_COMMON else None


class Blend(NamedTuple):
    """`scores @ weights + bias` is the rare class's log odds."""

    weights: np.ndarray
    bias: float


def blend_of(scores: np.ndarray, is_rare: np.ndarray) -> Blend:
    """From the linear head's and the bank's `scores` (n, 2) of training images that each had left out.

    Each counts by the gap that it puts between the classes. The border lets a fixed share of the common class through,
    or fewer where even the least clear rare image lies far beyond it.
    """
    spreads, count = scores[~is_rare].std(0) + 1e-6, is_rare.sum()
    gaps = (scores[is_rare].mean(0) - scores[~is_rare].mean(0)) / spreads
    gaps = (count * gaps + _PRIOR_IMAGES * np.array(_PRIOR_GAPS)) / (count + _PRIOR_IMAGES)
    weights = gaps.clip(min=1e-3) / spreads
    common, rare = np.sort(scores[~is_rare] @ weights), scores[is_rare] @ weights
    alarms = max(1, int(MOST_FALSE_ALARMS * (len(common) + 1)))
    border = max(common[-alarms] + 1e-6, (common.mean() + rare.min()) / 2)
    scale = 1.5 / (common.std() + 1e-6)  # a first guess, which the temperature corrects
    return Blend(scale * weights, -scale * border)


def _means(maps: list[Tensor]) -> Tensor:
    return torch.cat([normalised(x).mean((1, 2)) for x in maps], 1)


class RareNet(nn.Module):
    weight: Tensor
    bias: Tensor
    gain: Tensor  # on the logarithm of the largest distance

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        backbone.drop_classifier()
        self.backbone, self.bank = backbone, PatchBank(backbone.widths[STAGE], USUAL_SIZE)
        self.register_buffer("weight", torch.zeros(sum(backbone.widths)))
        self.register_buffer("bias", torch.zeros(()))
        self.register_buffer("gain", torch.zeros(()))

    def logits(self, means: Tensor, features: Tensor) -> Tensor:
        """From every stage's mean (B, C) and the bank's stage's map."""
        with without_autocast(means):
            odds = (means * self.weight).sum(1) + self.gain * self.bank(features).amax((1, 2)).log() + self.bias
        return torch.stack([-odds, odds], 1) / 2

    def forward(self, images: Tensor) -> Tensor:
        maps = self.backbone.forward_stages(images)
        return self.logits(_means(maps), maps[STAGE])

    @torch.no_grad()
    def class_heat(self, images: Tensor, label: int) -> Tensor:
        """Each place's part in the odds of `label`, above the mean."""
        maps = self.backbone.forward_stages(images)
        odds = self.gain * self.bank(maps[STAGE]).log()
        for x, weight in zip(maps, self.weight.split(self.backbone.widths), strict=True):
            odds += F.interpolate((normalised(x) @ weight)[None], odds.shape[1:], mode="bilinear", antialias=True)[0]
        return ((odds[0] - odds.mean()) * (1 if label else -1)).relu()


class RareFit(HeadFit[tuple[int, str, str]]):
    """A target is the image's class, name and group. The features are the means, and the bank's stage's map."""

    pass_share = 0.8
    network: RareNet

    def __init__(self, objective: Objective[Any, Any, Any], network: nn.Module) -> None:
        super().__init__(objective.predictor, network)
        self.mapping, self.batch_size = objective.mapping, objective.predictor.batch_size

    def view(self, sample: Sample, number: int) -> tuple[Tensor, tuple[int, str, str]]:
        return self.predictor.network_input(sample.image(self.preprocessing)), self.target(sample)

    def target(self, sample: Sample) -> tuple[int, str, str]:
        return self.mapping.label(sample), sample.name, sample.group or sample.name

    @torch.no_grad()
    def features(self, images: Tensor) -> list[Features]:
        maps = self.network.backbone.forward_stages(images.to(self.device))
        return [list(own) for own in zip(_means(maps).cpu(), maps[STAGE].float().cpu(), strict=True)]

    @torch.no_grad()
    def fit(self, progress: Iterable[float], precision: str = "fp32") -> None:
        features, targets = zip(*self.kept, strict=True)
        means, labels = torch.stack([x for x, _ in features]), torch.tensor([label for label, _, _ in targets])
        rare, network = self.predictor.head.rare_class, self.network
        is_rare = labels == rare
        if is_rare.all() or not is_rare.any():
            raise InputError("no image of one of the two classes could be read, so there is nothing to tell apart")
        common = (~is_rare).nonzero()[:, 0].tolist()
        owners = owner_numbers(*([targets[index][field] for index in common] for field in (1, 2)))
        distances = torch.zeros(len(labels))
        left_out = network.bank.fill([features[index][1] for index in common], owners)
        distances[common] = torch.stack(left_out).amax((1, 2))
        rare_maps = torch.stack([x for (_, x), own in zip(features, is_rare, strict=True) if own])
        distances[is_rare] = network.bank(rare_maps.to(self.device)).amax((1, 2)).cpu()
        linear = fit_linear(means, is_rare[:, None].float(), balancing_weights(labels, 1), torch.zeros_like(means[:1]))
        scores = torch.stack([linear.left_out[:, 0], distances.log()], 1).numpy()
        (on_linear, on_bank), bias = blend_of(scores, is_rare.numpy())
        sign = 1 if rare else -1
        network.weight.copy_(sign * float(on_linear) * linear.weight[0])
        network.bias.fill_(sign * (float(on_linear * linear.bias[0]) + bias))
        network.gain.fill_(sign * on_bank)
        parts, names = scores[common].std(0) * [on_linear, on_bank], self.predictor.spec.classes
        log.info(
            "%r is rare, so %.0f%% of its score is how far an image departs from those of %r",
            *(names[rare], 100 * parts[1] / max(parts.sum(), 1e-9), names[1 - rare]),
        )

    def outputs(self, features: Features, size: Shape) -> Outputs:
        return {"logits": self.network.logits(*(x[None].to(self.device) for x in features)).cpu()}
