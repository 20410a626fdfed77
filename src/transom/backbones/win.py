"""The Win Transformer (Yu and Li), and Swin as one of its settings."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import DropPath
from torch import Tensor, nn

from transom.backbones.layers import Mlp, WindowAttention
from transom.backbones.position import BiasTable, LePE
from transom.backbones.pyramid import Pyramid
from transom.errors import check_choice
from transom.ops.attention import attend_tiles
from transom.ops.convolution import depthwise_on_bands
from transom.ops.dispatch import BAND, attends_on_tiles, is_eager, is_hooked
from transom.ops.linear import norm_linear
from transom.ops.tiles import join_tiles, split_tiles
from transom.ops.windows import Windows, window_layout


class WinAttention(WindowAttention):
    def __init__(self, channels: int, windows: Windows, pos: str) -> None:
        super().__init__(channels, windows)
        self.pos = LePE(channels) if pos == "lepe" else BiasTable(self.heads, windows) if pos == "rpe" else None

    def context(self, qkv: Tensor) -> tuple[Tensor | None, None]:
        return self.pos(qkv, self.windows)[0] if isinstance(self.pos, BiasTable) else None, None

    def mix(self, qkv: Tensor) -> Tensor:
        if not isinstance(self.pos, LePE):
            return super().mix(qkv)
        if self.windows.shifted or not attends_on_tiles(qkv):
            out = super().mix(qkv)
            return out + self.pos(qkv[..., -out.shape[3] :], self.windows)
        _, height, width, _ = qkv.shape
        q, k, v = split_tiles(qkv, self.windows.size, 3)
        allowed = None if self.windows.tile_exactly(height, width) else window_layout(qkv, self.windows).allowed
        return join_tiles([self.pos.on_tiles(v) + attend_tiles(q, k, v, allowed)], height, width)


class WinBlock(nn.Module):
    def __init__(self, attn: WinAttention, conv: str, kernel_size: int, drop_path: float) -> None:
        super().__init__()
        channels = attn.proj.out_features
        self.form = conv
        self.norm1 = nn.LayerNorm(channels)
        self.attn = attn
        if conv != "none":
            self.conv_norm = nn.LayerNorm(channels)
            self.conv = nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)
        self.norm2 = nn.LayerNorm(channels)
        self.mlp = Mlp(channels)
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        """(B, H, W, C) -> (B, H, W, C)."""
        bands = [band + self.drop_path(self.attn(band, self.norm1)) for band in self._bands(x)]
        if self.form != "none":
            normed = [self.conv_norm(band) for band in bands]
            mixed = depthwise_on_bands(normed, self.conv)
            if self.form != "plain":
                skips = normed if self.form == "late" else bands
                mixed = (skip + self.drop_path(band) for skip, band in zip(skips, mixed, strict=True))
            bands = list(mixed)
        bands = [band + self.drop_path(self.mlp(band, self.norm2)) for band in bands]
        return torch.cat(bands, 1) if len(bands) > 1 else bands[0]

    def _bands(self, x: Tensor) -> Sequence[Tensor]:
        """Plain windows never meet, so in inference a CPU takes a large map in bands of whole windows."""
        windows = self.attn.windows
        if self.training or windows.shifted or not is_eager() or x.device.type != "cpu":
            return [x]
        if x.shape[1:].numel() <= BAND // 2 or any(map(is_hooked, self.modules())):
            return [x]
        return x.split(windows.size * max(1, BAND // (2 * windows.size * x[:, :1].numel())), 1)


class PatchMerge(nn.Module):
    """Swin's merge: join 2x2 neighbours column by column, normalise, and project 4C to 2C."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * channels)
        self.reduction = nn.Linear(4 * channels, 2 * channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """(B, H, W, C) -> (B, ceil(H / 2), ceil(W / 2), 2C)."""
        rows, columns = (x.shape[1] + 1) // 2, (x.shape[2] + 1) // 2
        if not is_eager() or x.shape[1] % 2 or x.shape[2] % 2:
            x = F.pad(x, (0, 0, 0, 2 * columns - x.shape[2], 0, 2 * rows - x.shape[1]))
        x = x.unflatten(2, (columns, 2)).unflatten(1, (rows, 2)).permute(0, 1, 3, 4, 2, 5).flatten(3)
        return norm_linear(x, self.norm, self.reduction)


class Win(Pyramid):
    def __init__(
        self, *, conv: str = "late", kernel_size: int = 7, pos: str = "lepe", shift: bool = False, **pyramid: Any
    ) -> None:
        check_choice("conv", conv, ("late", "early", "plain", "none"))
        check_choice("kernel_size", kernel_size, (7, 5, 3))
        check_choice("pos", pos, ("lepe", "rpe", "none"))
        check_choice("shift", shift, (False, True))

        def block(channels: int, stage: int, index: int, drop_path: float) -> WinBlock:
            windows = Windows(size=7, shifted=shift and index % 2 == 1)
            return WinBlock(WinAttention(channels, windows, pos), conv, kernel_size, drop_path)

        super().__init__(block, PatchMerge, **pyramid)
        self.options |= {"conv": conv, "kernel_size": kernel_size, "pos": pos, "shift": shift}
