"""The Win Transformer (Yu and Li), and Swin as one of its settings."""

from typing import Any

from timm.layers import DropPath
from torch import Tensor, nn

from transom.backbones.layers import BlockSize, Mlp, Offset, WindowAttention, convolve, expansion_from, norm_before
from transom.backbones.position import BiasTable, LePE
from transom.backbones.pyramid import Pyramid
from transom.errors import check_choice
from transom.ops.windows import Windows, join_neighbours


class WinAttention(WindowAttention):
    def __init__(self, size: BlockSize, windows: Windows, pos: str) -> None:
        super().__init__(size, windows)
        self.has_lepe, self.has_table = pos == "lepe", pos == "rpe"
        self.pos: Any = LePE(self.width) if pos == "lepe" else BiasTable(self.heads, windows) if pos == "rpe" else None

    def context(self, qkv: Tensor) -> tuple[Tensor | None, None]:
        return self.pos(qkv, self.windows)[0] if self.has_table else None, None

    def mix(self, qkv: Tensor) -> Tensor:
        out = super().mix(qkv)
        return out + self.pos(qkv[..., 2 * self.width :], self.windows) if self.has_lepe else out


class WinBlock(nn.Module):
    def __init__(
        self, size: BlockSize, attn: WinAttention | Offset, conv: str, kernel_size: int, drop_path: float
    ) -> None:
        super().__init__()
        channels = size.channels
        self.form = conv
        self.norm1 = norm_before(attn, size)
        self.attn = attn
        if conv != "none":
            self.conv_norm = nn.LayerNorm(channels)
            self.conv = nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)
        mlp = Mlp(size) if size.mlp_width else Offset(size)
        self.norm2 = norm_before(mlp, size)
        self.mlp = mlp
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        """(B, H, W, C) -> (B, H, W, C)."""
        x = x + self.drop_path(self.attn(self.norm1(x)))
        x = self.cross_windows(x)
        return x + self.drop_path(self.mlp(self.norm2(x)))

    def cross_windows(self, x: Tensor) -> Tensor:
        """LN(x) + DConv(LN(x)), the only step that crosses windows, or an ablation's form of it."""
        if self.form == "none":
            return x
        normed = self.conv_norm(x)
        return self.with_skip(convolve(self.conv, normed), x, normed)

    def with_skip(self, convolved: Tensor, x: Tensor, normed: Tensor) -> Tensor:
        if self.form == "plain":
            return convolved
        return (normed if self.form == "late" else x) + self.drop_path(convolved)


class PatchMerge(nn.Module):
    """Swin's merge: join 2x2 neighbours column by column, normalise, and project 4C to 2C."""

    def __init__(self, channels: int, rank: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * channels)
        self.reduction = nn.Linear(4 * channels, rank, bias=False)
        self.expansion = expansion_from(rank, 2 * channels)

    def forward(self, x: Tensor) -> Tensor:
        """(B, H, W, C) -> (B, ceil(H / 2), ceil(W / 2), 2C)."""
        return self.expansion(self.reduction(self.norm(join_neighbours(x, 2))))


class Win(Pyramid):
    def __init__(
        self, *, conv: str = "late", kernel_size: int = 7, pos: str = "lepe", shift: bool = False, **pyramid: Any
    ) -> None:
        check_choice("conv", conv, ("late", "early", "plain", "none"))
        check_choice("kernel_size", kernel_size, (7, 5, 3))
        check_choice("pos", pos, ("lepe", "rpe", "none"))
        check_choice("shift", shift, (False, True))

        def block(size: BlockSize, stage: int, index: int, drop_path: float) -> WinBlock:
            windows = Windows(size=7, shifted=shift and index % 2 == 1)
            attn = WinAttention(size, windows, pos) if size.heads else Offset(size)
            return WinBlock(size, attn, conv, kernel_size, drop_path)

        super().__init__(block, PatchMerge, **pyramid)
        self.options |= {"conv": conv, "kernel_size": kernel_size, "pos": pos, "shift": shift}
