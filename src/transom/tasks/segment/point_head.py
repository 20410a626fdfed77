"""The default segmenter: a small network on each point's features from all four stages, as in SegFormer (2021).

Its first layer is linear, so it runs on each map before that is enlarged. It can learn from points alone.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.protocol import Backbone
from transom.tasks.features import StageNorms
from transom.tasks.segment.upernet import to_pixels


class PointNet(nn.Module):
    def __init__(self, backbone: Backbone, classes: int, width: int) -> None:
        super().__init__()
        self.backbone, self.norms = backbone, StageNorms(backbone)
        self.projections = nn.ModuleList(
            nn.Conv2d(inputs, width, 1, bias=not stage) for stage, inputs in enumerate(backbone.widths)
        )
        # Neighbours, which a point cannot see, start by changing nothing.
        self.context = nn.Sequential(
            nn.Conv2d(width, width, 5, padding=2, groups=width), nn.GELU(), nn.Conv2d(width, width, 1)
        )
        for parameter in self.context[2].parameters():
            nn.init.zeros_(parameter)
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) -> logits at stride 4."""
        return self.heads(self.backbone.forward_stages(images))[0]

    def heads(self, maps: list[Tensor]) -> tuple[Tensor]:
        """The backbone's maps -> logits at stride 4."""
        hidden, *coarse = (project(x) for project, x in zip(self.projections, self.norms(maps), strict=True))
        for stage, x in enumerate(coarse, 1):
            hidden = hidden + to_pixels(x, hidden, 2**stage)
        hidden = F.gelu(hidden)
        return (self.classifier(hidden + self.context(hidden)),)
