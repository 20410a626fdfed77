"""The feature pyramid under both detectors."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn
from torchvision.ops.feature_pyramid_network import ExtraFPNBlock, FeaturePyramidNetwork

from transom.backbones.protocol import Backbone
from transom.tasks.features import StageNorms


def norm_layer(group_norm: bool) -> partial[nn.GroupNorm] | None:
    return partial(nn.GroupNorm, 8) if group_norm else None


class Neck(nn.Module):
    def __init__(self, backbone: Backbone, stages: Sequence[int], width: int, extra: ExtraFPNBlock) -> None:
        super().__init__()
        self.norms = StageNorms(backbone, stages)
        self.fpn = FeaturePyramidNetwork(self.norms.widths, width, extra)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """The backbone's four maps -> five levels (B, width, H, W), each at twice the stride of the last."""
        return list(self.fpn(OrderedDict((str(index), x) for index, x in enumerate(self.norms(maps)))).values())
