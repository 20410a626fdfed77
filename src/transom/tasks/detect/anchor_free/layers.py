"""The anchor-free detector's neck, and what its other parts build with."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation

from transom.backbones.protocol import Backbone
from transom.tasks.detect.anchors.neck import norm_layer
from transom.tasks.features import StageNorms


def conv_maker(group_norm: bool) -> partial[Conv2dNormActivation]:
    """(inputs, outputs, kernel size) -> a convolution with its norm and activation."""
    return partial(Conv2dNormActivation, norm_layer=norm_layer(group_norm), activation_layer=nn.SiLU, inplace=False)


def doubled(x: Tensor, like: Tensor, mode: str = "nearest") -> Tensor:
    """`x` at half its stride. A map of odd size has one cell fewer than twice the next one's."""
    x = F.interpolate(x, scale_factor=2.0, mode=mode)
    return F.pad(x, (0, like.shape[3] - x.shape[3], 0, like.shape[2] - x.shape[2]))


class TwoWayNeck(nn.Module):
    """PANet's paths (Liu et al., 2018): from coarse to fine, then back."""

    def __init__(self, backbone: Backbone, width: int, group_norm: bool) -> None:
        super().__init__()
        conv = conv_maker(group_norm)
        self.norms = StageNorms(backbone, (1, 2, 3))
        self.laterals = nn.ModuleList(conv(inputs, width, 1) for inputs in self.norms.widths)
        self.down = nn.ModuleList(conv(width, width, 3) for _ in range(3))
        self.up = nn.ModuleList(conv(width, width, 3) for _ in range(2))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """The backbone's four maps -> three levels (B, width, H, W), at strides 8, 16 and 32."""
        fine, middle, coarse = (lateral(x) for lateral, x in zip(self.laterals, self.norms(maps), strict=True))
        coarse = self.down[2](coarse)
        middle = self.down[1](middle + doubled(coarse, middle))
        fine = self.down[0](fine + doubled(middle, fine))
        middle = self.up[0](middle + F.avg_pool2d(F.pad(fine, (0, 1, 0, 1)), 2))
        return [fine, middle, self.up[1](coarse + F.avg_pool2d(F.pad(middle, (0, 1, 0, 1)), 2))]
