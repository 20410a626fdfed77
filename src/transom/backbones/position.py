"""Position encodings: Swin's table, CSWin's LePE and LGViT's DCPE."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.layers import convolve
from transom.backbones.pooled_keys import Cells
from transom.ops.attention import HEAD_DIM, SCALE
from transom.ops.tracing import for_size, leaf, packed, without_autocast
from transom.ops.windows import Windows, partition, unpartition


class LePE(nn.Module):
    """A 3x3 depthwise convolution of V, inside each window."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, kernel_size=3, padding=1, groups=channels)

    def forward(self, v: Tensor, windows: Windows) -> Tensor:
        """(B, H, W, C) -> (B, H, W, C)."""
        tiles = packed(partition(v, windows))
        out = convolve(self.conv, tiles.flatten(0, 1).unflatten(1, (windows.size, windows.size)))
        return unpartition(out.flatten(1, 2).unflatten(0, tiles.shape[:2]), v, windows)


class BiasTable(nn.Module):
    """A learned logit for each head and offset, and for each head and pooled scale."""

    def __init__(self, heads: int, windows: Windows, scales: int = 0) -> None:
        super().__init__()
        self.table = nn.Parameter(0.02 * torch.randn(heads, windows.offsets, windows.offsets))
        self.pooled = nn.Parameter(torch.zeros(heads, scales)) if scales else None

    def forward(self, _: object, windows: Windows, cells: Cells | None = None) -> tuple[Tensor, Tensor | None]:
        """The table (1, h, 1, S, S) and the pooled keys' bias (1, h, 1, P)."""
        far = None if cells is None or self.pooled is None else self.pooled[:, cells.scale][None, :, None]
        return self.table[None, :, None], far

    @torch.no_grad()
    def resize(self, windows: Windows, scales: int) -> None:
        heads, offsets, _ = self.table.shape
        if offsets != windows.offsets:
            table = F.interpolate(self.table[None].float(), windows.offsets, mode="bicubic", align_corners=True)
            self.table = nn.Parameter(table[0].to(self.table.dtype))
        old = self.table.new_zeros(heads, 0) if self.pooled is None else self.pooled
        if scales != old.shape[1]:
            grown = torch.cat([old, self.table.new_zeros(heads, scales)], 1)
            self.pooled = nn.Parameter(grown[:, :scales].clone()) if scales else None


def _grid(rows: Tensor, columns: Tensor, kinds: Tensor) -> Tensor:
    """DCPE's inputs over the grid of the three axes: (kinds * rows * columns, 3)."""
    kind, row, column = torch.meshgrid(kinds, rows, columns, indexing="ij")
    return torch.stack([row, column, kind], -1).flatten(0, 2)


def _build_plain_offsets(_: int, __: int, reach: int, device: torch.device) -> Tensor:
    offsets = torch.arange(reach, -reach - 1, -1, device=device).float()
    return _grid(offsets, offsets, offsets.new_zeros(1))


def _build_pooled_offsets(rows: int, columns: int, scales: int, device: torch.device) -> Tensor:
    dy, dx = (torch.arange(1 - count, count, device=device).float() / count for count in (rows, columns))
    return _grid(dy, dx, torch.arange(1, scales + 1, device=device).float())


@leaf
def plain_offsets(mean_q: Tensor, windows: Windows) -> Tensor:
    """(S * S, 3). Tables run by query minus key, but the network takes the offset from query to key."""
    return for_size(_build_plain_offsets, mean_q, windows.offsets // 2)


@leaf
def pooled_offsets(mean_q: Tensor, windows: Windows, cells: Cells) -> tuple[Tensor, Tensor]:
    """The distinct offsets (n, 3) from a window to a pooled key, and which of them each pair (N, P) has."""
    _, rows, columns, _ = mean_q.shape
    y, x = (torch.arange(count, device=mean_q.device) for count in (rows, columns))
    row = cells.scale * (2 * rows - 1) + cells.row // windows.size + rows - 1
    cell = row * (2 * columns - 1) + cells.column // windows.size + columns - 1
    which = cell - (y[:, None] * (2 * columns - 1) + x).flatten()[:, None]
    return for_size(_build_pooled_offsets, mean_q, cells.scales), which


@leaf
def _gathered_product(mean: Tensor, vectors: Tensor, which: Tensor) -> Tensor:
    heads = mean.shape[2]
    index = which * heads + torch.arange(heads, device=mean.device)[:, None, None]
    chosen = vectors.flatten(0, 1).index_select(0, index.flatten()).unflatten(0, index.shape)
    return (mean.permute(2, 1, 0, 3) @ chosen.mT).permute(2, 0, 1, 3)


class DCPE(nn.Module):
    """mean(Q) . R / sqrt(d), where a small network makes R from (row offset, column offset, kind of key)."""

    HIDDEN = 64

    def __init__(self, channels: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Linear(3, self.HIDDEN)]
        for width in (self.HIDDEN, self.HIDDEN, channels):
            layers += [nn.LayerNorm(self.HIDDEN), nn.ReLU(), nn.Linear(self.HIDDEN, width)]
        self.net = nn.Sequential(*layers)

    def forward(self, mean_q: Tensor, windows: Windows, cells: Cells | None = None) -> tuple[Tensor, Tensor | None]:
        """For mean(Q) (B, rows, columns, C): the table (B, h, N, S, S) and the pooled keys' bias (B, h, N, P)."""
        with without_autocast(mean_q):
            mean = (packed(mean_q).flatten(1, 2) * SCALE).unflatten(2, (-1, HEAD_DIM))
            near = self.vectors(plain_offsets(mean_q, windows)).to(mean.dtype)
            table = packed(mean.transpose(1, 2)) @ near.permute(1, 2, 0)
            table = table.unflatten(3, (windows.offsets, windows.offsets))
            if cells is None:
                return table, None
            offsets, which = pooled_offsets(mean_q, windows, cells)
            return table, self.pooled_bias(mean, self.vectors(offsets).to(mean.dtype), which)

    def vectors(self, offsets: Tensor) -> Tensor:
        """R: (n, 3) -> (n, h, d)."""
        return self.net(offsets.to(next(self.parameters()).dtype)).unflatten(1, (-1, HEAD_DIM))

    def pooled_bias(self, mean: Tensor, vectors: Tensor, which: Tensor) -> Tensor:
        """`mean` (B, N, h, d) times those of `vectors` (n, h, d) that `which` (N, P) names: (B, h, N, P)."""
        return _gathered_product(mean, vectors, which)
