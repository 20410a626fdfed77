"""Naming found boxes straight from the backbone's maps.

Through a neck, many classes take thousands of steps to tell apart. This linear path is fitted in closed form.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.protocol import Backbone
from transom.tasks.features import StageNorms

NAMER_JITTER = 0.2  # of a training box's sides, as a share of the refiner's reach
_STAGES = (1, 2, 3)
_MIDDLE = 0.25  # of a box's sides
_GAIN = 0.03  # on the features. They are so many that a step at the head's rate would undo the fit


def _shares(low: Tensor, high: Tensor, cells: int) -> Tensor:
    """(n, cells): how much of each span from `low` (n,) to `high` (n,), of one cell or more, is in each cell."""
    centre, reach = (low + high)[:, None] / 2, ((high - low)[:, None] / 2).clamp(min=0.5)
    edges = torch.arange(cells, device=low.device)
    inside = ((centre + reach).minimum(edges + 1) - (centre - reach).maximum(edges)).clamp(min=0)
    return inside / inside.sum(1, keepdim=True).clamp(min=1e-6)


def box_means(x: Tensor, boxes: Tensor) -> Tensor:
    """The mean of a map (C, H, W) in each of `boxes` (n, 4), which are in cells: (n, C)."""
    x0, y0, x1, y1 = boxes.unbind(1)
    shares = _shares(y0, y1, x.shape[1])[:, :, None] * _shares(x0, x1, x.shape[2])[:, None]
    return shares.flatten(1) @ x.flatten(1).T


class Namer(nn.Module):
    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.norms = StageNorms(backbone, _STAGES)
        self.strides = [backbone.strides[stage] for stage in _STAGES]
        self.logits = nn.Linear(2 * sum(self.norms.widths), classes)
        for parameter in self.logits.parameters():
            nn.init.zeros_(parameter)

    def features(self, maps: list[Tensor], boxes: list[Tensor]) -> Tensor:
        """For each image's boxes (n, 4): each map's mean over the box and over its middle (sum of n, C)."""
        normed, rows = self.norms(maps), []
        for image, whole in enumerate(boxes):
            centres = (whole[:, :2] + whole[:, 2:]).repeat(1, 2) / 2
            regions = whole, centres + _MIDDLE * (whole - centres)
            levels = list(zip(normed, self.strides, strict=True))
            rows.append(torch.cat([box_means(x[image], each / stride) for each in regions for x, stride in levels], 1))
        return _GAIN * torch.cat(rows)

    def forward(self, maps: list[Tensor], boxes: list[Tensor]) -> Tensor:
        """Logits (sum of n, classes)."""
        return self.logits(self.features(maps, boxes)).float()

    def loss(self, maps: list[Tensor], boxes: list[Tensor], labels: Tensor) -> Tensor:
        return F.cross_entropy(self(maps, boxes), labels, reduction="sum") / max(1, len(labels))
