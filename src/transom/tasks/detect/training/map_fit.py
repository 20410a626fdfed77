"""Fitting a detector's head on kept maps."""

import math
import random
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.data.dataset import Sample
from transom.fast import autocast
from transom.models.muon import Muon, hidden_kernels
from transom.tasks.detect.anchor_free.namer import NAMER_JITTER, Namer
from transom.tasks.detect.anchor_free.refiner import jittered
from transom.tasks.detect.boxes import Target
from transom.tasks.detect.detector import Detector
from transom.tasks.detect.settings import DetectSettings
from transom.tasks.detect.training.transforms import choose_view, target_in
from transom.tasks.features import StageNorms
from transom.tasks.parts import ClassMapping, Outputs, Predictor
from transom.tasks.parts.fitting import Features, HeadFit, View, set_rate
from transom.tasks.pixels import Shape, normalise
from transom.tasks.ridge import as_logits, balancing_weights, fit_linear
from transom.tasks.scale import working_shape

_VIEWS_A_STEP, _LEAST_VIEWS = 2, 36
_MOST_STEPS, _SHOWINGS = 400, 8  # usually, and of each view
_WEIGHT_DECAY, _CLIP = 0.05, 5
_NAMED_AT_MOST = 3000  # boxes
_PADDED_TO = 32  # pixels. Each new shape costs as much as several updates


class MapFit(HeadFit[Target]):
    network: Detector
    pass_share = 0.35

    def __init__(
        self,
        predictor: Predictor[Any],
        network: nn.Module,
        mapping: ClassMapping,
        settings: DetectSettings,
        rate: float,
        with_masks: bool,
    ) -> None:
        super().__init__(predictor, network)
        self.mapping, self.settings, self.rate, self.with_masks = mapping, settings, rate, with_masks

    def least_views(self) -> int:
        return max(_LEAST_VIEWS, super().least_views())

    def views_worth_taking(self, sample: Sample) -> int:
        if self.preprocessing.size:
            return 2
        return math.ceil(
            math.prod(working_shape(sample.shape, self.preprocessing)) / (self.settings.image_size or 1) ** 2
        )

    def _whole(self, sample: Sample) -> View:
        return View.whole(sample.shape, working_shape(sample.shape, self.preprocessing))

    def view(self, sample: Sample, number: int) -> tuple[Tensor, Target]:
        objects, image = self.mapping.objects(sample), sample.image(self.preprocessing)
        view = choose_view(sample.shape, objects, self.settings, self.preprocessing)
        if self.preprocessing.size:
            view = view._replace(mirrored=self.settings.flip > 0 and number % 2 == 1) if number else self._whole(sample)
        pixels = normalise(view.of(image, self.preprocessing), self.preprocessing)
        return pixels, target_in(view, sample.shape, objects, self.with_masks)

    def target(self, sample: Sample) -> Target:
        return target_in(self._whole(sample), sample.shape, self.mapping.objects(sample), self.with_masks)

    def usual_steps(self) -> int:
        return min(_MOST_STEPS, math.ceil(_SHOWINGS * len(self.kept) / _VIEWS_A_STEP))

    def _batch_of(self, features: Features) -> list[Tensor]:
        return [x[None].to(self.device).float() for x in features]

    def _loss(self, features: Features, target: Target) -> Tensor:
        rows, columns = (math.ceil(side / _PADDED_TO) * _PADDED_TO for side in target.masks.shape[1:])
        maps = [
            F.pad(x, (0, 0, 0, columns // stride - x.shape[2], 0, rows // stride - x.shape[1]))
            for x, stride in zip(self._batch_of(features), self.network.backbone.strides, strict=True)
        ]
        target = Target(*(x.to(self.device) for x in target))
        return self.network.loss(maps, _stand_in((rows, columns)), [target], self.settings.box_loss)

    @torch.no_grad()
    def _fit_namer(self, namer: Namer) -> None:
        """Each class gives about as many boxes as any other, if it has them."""
        labels = torch.cat([target.labels for _, target in self.kept])
        if not len(labels):
            return
        chances = (_NAMED_AT_MOST / len(labels.unique()) * balancing_weights(labels, 1)).clamp(max=1)
        chosen = torch.rand(len(labels)) < chances
        rows = []
        for (features, target), own in zip(self.kept, chosen.split([len(t.labels) for _, t in self.kept]), strict=True):
            boxes = jittered(target.boxes[own], NAMER_JITTER).to(self.device)
            rows.append(namer.features(self._batch_of(features), [boxes]).cpu())
        x, labels = torch.cat(rows), labels[chosen]
        weights, wanted = balancing_weights(labels, 0.5), F.one_hot(labels, namer.logits.out_features).float()
        weight, bias = as_logits(fit_linear(x, wanted, weights, namer.logits.weight.cpu()), labels, weights)
        namer.logits.load_state_dict({"weight": weight, "bias": bias})

    @torch.enable_grad()
    def fit(self, progress: Iterable[float], precision: str = "fp32") -> None:
        network = self.network
        namer = getattr(network, "namer", None)
        if namer and network.classes > 1:
            self._fit_namer(namer)
        # The norms on the large maps are dear to train, and the layers after them can do what they would.
        still = [network.backbone, *(each for each in network.modules() if isinstance(each, StageNorms | Namer))]
        fixed = {parameter for module in still for parameter in module.parameters()}
        learning = [each for each in network.parameters() if each not in fixed]
        kernels = hidden_kernels(network, network.backbone)
        taken = set(kernels)
        others = [each for each in learning if each not in taken]
        optimizers: list[Any] = [torch.optim.AdamW(others, weight_decay=0, fused=True)]
        if kernels:
            optimizers.append(Muon([{"params": kernels, "weight_decay": _WEIGHT_DECAY}]))
        order: list[int] = []
        network.train()
        for parameter in fixed:
            parameter.requires_grad_(False)
        for done in progress:
            for _ in range(_VIEWS_A_STEP):
                order = order or random.sample(range(len(self.kept)), len(self.kept))
                with autocast(self.device, precision):
                    loss = self._loss(*self.kept[order.pop()])
                loss.backward()
            if nn.utils.clip_grad_norm_(learning, _CLIP).isfinite():
                set_rate(optimizers, self.rate, done)
                for optimizer in optimizers:
                    optimizer.step()
            network.zero_grad()
        network.requires_grad_().eval()

    def outputs(self, features: Features, size: Shape) -> Outputs:
        return self.network.outputs(self._batch_of(features), _stand_in(size))


def _stand_in(size: Shape) -> Tensor:
    """A head asks its images only for their shape."""
    return torch.zeros(()).expand(1, 3, *size)
