"""Fitting a `PointNet` on sampled points. An update on 512 of them costs a hundredth of one on two images."""

import math
import random
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.data.dataset import IGNORE, Sample
from transom.fast import autocast
from transom.tasks.parts import ClassMapping, Outputs, Predictor
from transom.tasks.parts.fitting import Features, HeadFit, View, set_rate
from transom.tasks.pixels import Shape, normalise, scaled
from transom.tasks.scale import working_scale, working_shape
from transom.tasks.segment.losses import dice
from transom.tasks.segment.point_head import PointNet
from transom.tasks.segment.transforms import SegmentSettings
from transom.tasks.segment.upernet import STRIDE

_POINTS_A_STEP = 512
_PIXELS_A_POINT, _POINTS_A_VIEW = 100, (500, 2500)
_RARITY = 0.15  # a pixel's chance to be kept falls by this power of its class's share of the view
_MOST_STEPS, _SHOWINGS = 2000, 12  # usually, and of each point
_WEIGHT_DECAY, _DROPOUT = 0.1, 0.3
_LEAST_SPREAD = 0.1
_CROP = 0.7  # of a tile's side, for an image that needs tiles: smaller crops are more varied


class PointFit(HeadFit[Tensor]):
    network: PointNet
    pass_share = 0.65

    def __init__(
        self,
        predictor: Predictor[Any],
        network: nn.Module,
        mapping: ClassMapping,
        settings: SegmentSettings,
        rate: float,
    ) -> None:
        super().__init__(predictor, network)
        self.mapping, self.settings, self.rate = mapping, settings, rate

    def views_worth_taking(self, sample: Sample) -> int:
        size, tile = working_shape(sample.shape, self.preprocessing), self.preprocessing.tile or math.inf
        return math.ceil(math.prod(max(1, side / tile) for side in size))

    def _choose_view(self, shape: Shape, number: int) -> View:
        tile, mirrored = self.preprocessing.tile or math.inf, self.settings.flip > 0 and number % 2 == 1
        zoom = random.uniform(*self.settings.scale_range) if number > 1 else 1
        if max(size := working_shape(shape, self.preprocessing, zoom)) <= tile:
            return View.whole(shape, size, mirrored)
        scale = zoom * float(working_scale(shape, self.preprocessing))
        height, width = (min(side, int(_CROP * tile / scale)) for side in shape)
        # Drawn from past the edges, so that those are seen too.
        top, left = (
            int(np.clip(random.uniform(-part / 2, side - part / 2), 0, side - part))
            for part, side in zip((height, width), shape, strict=True)
        )
        return View(slice(top, top + height), slice(left, left + width), scaled((height, width), scale), mirrored)

    def _ids(self, sample: Sample, view: View) -> Tensor:
        """Class ids (H, W)."""
        ids = torch.from_numpy(self.mapping.mask(sample)[view.rows, view.columns].copy())
        ids = F.interpolate(ids[None, None], view.size, mode="nearest-exact")[0, 0]
        return ids.flip(1) if view.mirrored else ids

    def view(self, sample: Sample, number: int) -> tuple[Tensor, Tensor]:
        view, image = self._choose_view(sample.shape, number), sample.image(self.preprocessing)
        return normalise(view.of(image, self.preprocessing), self.preprocessing), self._ids(sample, view)

    def target(self, sample: Sample) -> Tensor:
        return self._ids(sample, View.whole(sample.shape, working_shape(sample.shape, self.preprocessing)))

    @torch.no_grad()
    def keep(self, features: Features, target: Tensor, number: int = 0) -> None:
        ids = target.flatten().long()
        counts = ids.bincount(minlength=IGNORE + 1)
        if not (known := int(counts[:IGNORE].sum())):
            return
        chances = counts.clamp(min=1).double() ** -_RARITY
        chances[IGNORE] = 0
        # Evenly spaced draws from the running total leave no part of the image out by chance.
        totals, count = chances[ids].cumsum(0), min(known, int(np.clip(len(ids) // _PIXELS_A_POINT, *_POINTS_A_VIEW)))
        chosen = torch.searchsorted(
            totals, (torch.arange(count) + torch.rand(count).double()) / count * totals[-1], right=True
        )
        cells = torch.stack([chosen % target.shape[1], chosen // target.shape[1]], 1).to(self.device) // STRIDE + 0.5
        columns = []
        for stage, x in enumerate(self.network.norms([x[None].to(self.device).float() for x in features])):
            columns.append(_bilinear(x[0].permute(1, 2, 0), cells / 2**stage))
        self.kept.append((torch.cat(columns, 1).to("cpu", torch.float16), ids[chosen]))

    def usual_steps(self) -> int:
        return min(_MOST_STEPS, math.ceil(_SHOWINGS * sum(len(ids) for _, ids in self.kept) / _POINTS_A_STEP))

    @torch.enable_grad()
    def fit(self, progress: Iterable[float], precision: str = "fp32") -> None:
        points, ids = (torch.cat(column).to(self.device) for column in zip(*self.kept, strict=True))
        self.kept = [(points, ids)]
        some = points[:: math.ceil(len(points) / 10_000)].float()
        mean, spread = some.mean(0), some.std(0, correction=0) + _LEAST_SPREAD
        net = self.network
        # The first layer learns on standardised features, and is converted back at the end.
        weight = torch.cat([each.get_parameter("weight").detach().flatten(1) for each in net.projections], 1)
        first_bias = net.get_parameter("projections.0.bias").detach()
        weight, bias = nn.Parameter(weight * spread), nn.Parameter(first_bias + weight @ mean)
        last, last_bias = net.classifier.weight, net.get_parameter("classifier.bias")
        optimizer = torch.optim.AdamW([weight, bias, last, last_bias], weight_decay=_WEIGHT_DECAY, fused=True)
        for done in progress:
            rows = torch.randint(len(points), (_POINTS_A_STEP,)).to(self.device)
            kept = (torch.rand(points.shape[1]) >= _DROPOUT).to(self.device) / ((1 - _DROPOUT) * spread)
            with autocast(self.device, precision):
                hidden = F.gelu(F.linear(points[rows].float().sub_(mean).mul_(kept), weight, bias))
                logits = F.linear(hidden, last.flatten(1), last_bias)
            logits, wanted = logits.float(), ids[rows]
            loss = F.cross_entropy(logits, wanted) + self.settings.dice_weight * dice(
                logits.T[None, :, None], wanted[None, None]
            )
            loss.backward()
            set_rate([optimizer], self.rate, done)
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            for parameter in net.context[2].parameters():  # it suited the weights before this fit
                parameter.zero_()
            weight.div_(spread)
            first_bias.copy_(bias - weight @ mean)
            for projection, part in zip(net.projections, weight.split(net.norms.widths, 1), strict=True):
                projection.get_parameter("weight").copy_(part[..., None, None])

    def outputs(self, features: Features, size: Shape) -> Outputs:
        return {"coarse_logits": self.network.heads([x[None].to(self.device).float() for x in features])[0].cpu()}


def _bilinear(x: Tensor, places: Tensor) -> Tensor:
    """A map (H, W, C) at `places` (n, 2), which are x and y in cells: (n, C)."""
    last = places.new_tensor([x.shape[1] - 1, x.shape[0] - 1])
    places = (places - 0.5).clamp(min=0).minimum(last)
    low = places.floor()
    (left, top), (right, bottom), (across, down) = low.long().T, (low + 1).minimum(last).long().T, (places - low).T
    corners = torch.stack([row * x.shape[1] + column for row in (top, bottom) for column in (left, right)], 1)
    shares = torch.stack([row * column for row in (1 - down, down) for column in (1 - across, across)], 1)
    return F.embedding_bag(corners, x.flatten(0, 1), per_sample_weights=shares, mode="sum")
