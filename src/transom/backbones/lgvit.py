"""LGViT (Zhou, Zou and Wu): overlapping windows and pooled global keys, by turns."""

from collections.abc import Mapping, Sequence
from typing import Any

from timm.layers import DropPath
from torch import Tensor, nn

from transom.backbones.geometry import Geometry, describe_geometry, resolve_geometry
from transom.backbones.layers import BlockSize, Mlp, Offset, WindowAttention, convolve, expansion_from, norm_before
from transom.backbones.pooled_keys import KeyPool
from transom.backbones.position import DCPE, BiasTable
from transom.backbones.pyramid import Pyramid
from transom.errors import InputError, check_choice
from transom.ops.attention import HEAD_DIM, Pooled
from transom.ops.pooling import Pool
from transom.ops.windows import Windows, window_mean


class LocalGlobalAttention(WindowAttention):
    """LSA, GSA or plain window attention, as `kind` is "local", "global" or "window"."""

    def __init__(self, size: BlockSize, kind: str, stage: int, pos: str, geometry: Geometry) -> None:
        super().__init__(size, Windows())
        self.kind, self.stage, self.has_dcpe = kind, stage, pos == "dcpe"
        self.pos: DCPE | BiasTable | None = None
        self.pool: KeyPool | None = None
        self.set_geometry(geometry)
        if pos != "none":
            scales = len(self.pool.pools) if self.pool else 0
            self.pos = DCPE(self.width) if pos == "dcpe" else BiasTable(self.heads, self.windows, scales)

    def set_geometry(self, geometry: Geometry) -> None:
        self.windows = Windows(geometry.window, geometry.halos[self.stage] if self.kind == "local" else 0)
        pools = [Pool(*pool) for pool in geometry.pools[self.stage]] if self.kind == "global" else []
        self.pool = KeyPool(pools, geometry.taps[self.stage] if geometry.taps else None) if pools else None
        if isinstance(self.pos, BiasTable):
            self.pos.resize(self.windows, len(pools))

    def context(self, qkv: Tensor) -> tuple[Tensor | None, Pooled | None]:
        return self.context_from(qkv, *self.means(qkv))

    def means(self, qkv: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Each window's mean(Q), for DCPE, and each pooled cell's mean. Pooling Q too costs less than a copy."""
        mean_q = window_mean(qkv[..., : self.width], self.windows) if self.has_dcpe else None
        return mean_q, self.pool(qkv) if self.pool else None

    def context_from(
        self, qkv: Tensor, mean_q: Tensor | None, cell_means: Tensor | None
    ) -> tuple[Tensor | None, Pooled | None]:
        cells = self.pool.cells(qkv) if self.pool else None
        table, far = self.pos(mean_q, self.windows, cells) if self.pos else (None, None)
        if cells is None or cell_means is None:
            return table, None
        _, keys, values = cell_means.unflatten(2, (3, -1, HEAD_DIM)).permute(2, 0, 3, 1, 4).unbind()
        mask = cells.mask[None, None, None]
        return table, Pooled(keys, values, mask if far is None else far + mask)


class LGViTBlock(nn.Module):
    def __init__(self, size: BlockSize, attn: LocalGlobalAttention | Offset, drop_path: float) -> None:
        super().__init__()
        mlp = Mlp(size) if size.mlp_width else Offset(size)
        self.norm1 = norm_before(attn, size)
        self.attn = attn
        self.norm2 = norm_before(mlp, size)
        self.mlp = mlp
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        """(B, H, W, C) -> (B, H, W, C)."""
        x = x + self.drop_path(self.attn(self.norm1(x)))
        return x + self.drop_path(self.mlp(self.norm2(x)))


class ConvMerge(nn.Module):
    def __init__(self, channels: int, rank: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.reduction = nn.Conv2d(channels, rank, kernel_size=3, stride=2, padding=1)
        self.expansion = expansion_from(rank, 2 * channels)

    def forward(self, x: Tensor) -> Tensor:
        """(B, H, W, C) -> (B, ceil(H / 2), ceil(W / 2), 2C)."""
        return self.expansion(convolve(self.reduction, self.norm(x)))


class LGViT(Pyramid):
    def __init__(
        self,
        *,
        blocks: Sequence[str] = ("local", "global"),
        pos: str = "dcpe",
        geometry: str | Mapping[str, Any] = "auto",
        **pyramid: Any,
    ) -> None:
        if isinstance(blocks, str) or len(blocks) != 2:
            raise InputError(f"blocks takes two kinds, such as local,global; not {blocks!r}")
        for kind in blocks:
            check_choice("kind of block", kind, ("local", "global", "window"))
        check_choice("pos", pos, ("dcpe", "rpb", "none"))
        resolved = resolve_geometry(geometry)

        def block(size: BlockSize, stage: int, index: int, drop_path: float) -> LGViTBlock:
            attn = LocalGlobalAttention(size, blocks[index % 2], stage, pos, resolved) if size.heads else Offset(size)
            return LGViTBlock(size, attn, drop_path)

        super().__init__(block, ConvMerge, **pyramid)
        self.options |= {"blocks": list(blocks), "pos": pos, "geometry": describe_geometry(resolved)}

    def set_geometry(self, geometry: str | Mapping[str, Any] | None = None, **values: Any) -> None:
        """Change the geometry of trained weights: by name, or by any of `window`, `halos`, `pools` and `taps`."""
        resolved = resolve_geometry(geometry or self.options["geometry"], **values)
        for module in self.modules():
            if isinstance(module, LocalGlobalAttention):
                module.set_geometry(resolved)
        self.options["geometry"] = describe_geometry(resolved)
