"""UPerNet (Xiao et al., 2018), as Swin's segmentation models use it."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.protocol import Backbone
from transom.ops.pooling import adaptive_pool
from transom.tasks.features import StageNorms
from transom.tasks.segment.batch_norm import SharedBatchNorm

POOL_BINS = (1, 2, 3, 6)
STRIDE, AUXILIARY_STRIDE = 4, 16  # of the logits


def _conv(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, SharedBatchNorm(outputs), nn.ReLU(inplace=True))


def _classifier(inputs: int, classes: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, classes, 1)
    nn.init.normal_(conv.weight, std=0.01)
    nn.init.zeros_(conv.get_parameter("bias"))
    return nn.Sequential(nn.Dropout2d(0.1), conv)


def resize_like(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[-2:], mode="bilinear", align_corners=False)


def to_pixels(logits: Tensor, like: Tensor, stride: float = STRIDE) -> Tensor:
    """Logits at `stride` -> at the pixels of `like` (..., H, W). The stem's padding is cut off, not squeezed in."""
    full = F.interpolate(logits, scale_factor=stride, mode="bilinear", align_corners=False)
    return F.pad(full, (0, like.shape[-1] - full.shape[3], 0, like.shape[-2] - full.shape[2]))


class UPerHead(nn.Module):
    def __init__(self, widths: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        self.pools = nn.ModuleList(_conv(widths[-1], width, 1) for _ in POOL_BINS)
        self.bottleneck = _conv(widths[-1] + len(POOL_BINS) * width, width, 3)
        self.laterals = nn.ModuleList(_conv(inputs, width, 1) for inputs in widths[:-1])
        self.smooth = nn.ModuleList(_conv(width, width, 3) for _ in widths[:-1])
        self.fuse = _conv(len(widths) * width, width, 3)
        self.classifier = _classifier(width, classes)

    def forward(self, maps: list[Tensor]) -> Tensor:
        """Four maps (B, C, H, W) at strides 4 to 32 -> logits (B, classes, H, W) at stride 4."""
        last = maps[-1]
        pooled = [adaptive_pool(last.permute(0, 2, 3, 1), bins).permute(0, 3, 1, 2) for bins in POOL_BINS]
        context = [resize_like(conv(x), last) for conv, x in zip(self.pools, pooled, strict=True)]
        top = self.bottleneck(torch.cat([last, *context], 1))
        levels = [top]
        for index in reversed(range(len(maps) - 1)):
            top = self.laterals[index](maps[index]) + resize_like(top, maps[index])
            levels.insert(0, self.smooth[index](top))
        joined = torch.cat([levels[0], *(resize_like(level, levels[0]) for level in levels[1:])], 1)
        return self.classifier(self.fuse(joined))


class UPerNet(nn.Module):
    def __init__(self, backbone: Backbone, classes: int, width: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.norms = StageNorms(backbone)
        self.head = UPerHead(backbone.widths, width, classes)
        self.auxiliary = nn.Sequential(_conv(backbone.widths[2], width // 2, 3), _classifier(width // 2, classes))

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) -> logits at stride 4."""
        return self.head(self.norms(self.backbone.forward_stages(images)))

    def heads(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The backbone's maps -> logits at stride 4, and the auxiliary head's at stride 16."""
        maps = self.norms(maps)
        return self.head(maps), self.auxiliary(maps[2])
