"""GSA's keys: K and V of the whole map, averaged at several scales."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from transom.ops.attention_reference import HEAD_DIM
from transom.ops.dispatch import is_eager
from transom.ops.pooling import AxisCells, Pool, axis_cells, pool_map


class Cells(NamedTuple):
    """The P pooled cells of a map, scale by scale in row order."""

    axes: list[tuple[AxisCells, AxisCells]]  # rows and columns, for each scale
    scale: Tensor  # (P,)
    row: Tensor  # (P,), the token under each centre
    column: Tensor  # (P,)
    mask: Tensor  # (P,), minus infinity where a cell does not fit

    @property
    def scales(self) -> int:
        return len(self.axes)


def _build_cells(height: int, width: int, pools: Sequence[Pool], taps: int | None, device: torch.device) -> Cells:
    axes, parts = [], []
    for scale, pool in enumerate(pools):
        rows, columns = axis_cells(height, pool, taps, device), axis_cells(width, pool, taps, device)
        row, column = (grid.flatten() for grid in torch.meshgrid(rows.centre, columns.centre, indexing="ij"))
        mask = torch.where(rows.fits[:, None] & columns.fits, 0.0, -torch.inf).flatten()
        axes.append((rows, columns))
        parts.append((torch.full_like(row, scale), row, column, mask))
    return Cells(axes, *(torch.cat(part) for part in zip(*parts, strict=True)))


@lru_cache(maxsize=32)
def _cached_cells(height: int, width: int, pools: Sequence[Pool], taps: int | None, device: torch.device) -> Cells:
    # What is kept must serve later calls too, with autograd and in any precision.
    with torch.inference_mode(False), torch.autocast(device.type, enabled=False):
        return _build_cells(height, width, pools, taps, device)


class KeyPool(nn.Module):
    def __init__(self, pools: Sequence[Pool], taps: int | None) -> None:
        super().__init__()
        self.pools, self.taps = tuple(pools), taps

    def cells(self, x: Tensor) -> Cells:
        build = _cached_cells if is_eager() else _build_cells
        return build(x.shape[1], x.shape[2], self.pools, self.taps, x.device)

    def forward(self, qkv: Tensor) -> tuple[Tensor, Tensor, Cells]:
        """(B, H, W, 3C) -> keys and values, each (B, h, P, d), and their cells."""
        cells = self.cells(qkv)
        # Pooling Q too costs less than copying K and V out.
        pooled = [pool_map(qkv, rows.weights, columns.weights).flatten(1, 2) for rows, columns in cells.axes]
        _, keys, values = torch.cat(pooled, 1).unflatten(2, (3, -1, HEAD_DIM)).permute(2, 0, 3, 1, 4).unbind()
        return keys, values, cells
