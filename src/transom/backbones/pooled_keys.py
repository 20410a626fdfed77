"""GSA's keys: K and V of the whole map, averaged at several scales."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from transom.ops.pooling import AxisCells, Pool, axis_cells, pool_map
from transom.ops.tracing import for_size, leaf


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


def _build_cells(height: int, width: int, setting: tuple[Sequence[Pool], int | None], device: torch.device) -> Cells:
    (pools, taps), axes, parts = setting, [], []
    for scale, pool in enumerate(pools):
        rows, columns = axis_cells(height, pool, taps, device), axis_cells(width, pool, taps, device)
        row, column = (grid.flatten() for grid in torch.meshgrid(rows.centre, columns.centre, indexing="ij"))
        mask = torch.where(rows.fits[:, None] & columns.fits, 0.0, -torch.inf).flatten()
        axes.append((rows, columns))
        parts.append((torch.full_like(row, scale), row, column, mask))
    return Cells(axes, *(torch.cat(part) for part in zip(*parts, strict=True)))


@leaf
def _cells_of(x: Tensor, pools: tuple[Pool, ...], taps: int | None) -> Cells:
    return for_size(_build_cells, x, (pools, taps))


@leaf
def _cell_means(x: Tensor, cells: Cells) -> Tensor:
    return torch.cat([pool_map(x, rows.weights, columns.weights).flatten(1, 2) for rows, columns in cells.axes], 1)


class KeyPool(nn.Module):
    def __init__(self, pools: Sequence[Pool], taps: int | None) -> None:
        super().__init__()
        self.pools, self.taps = tuple(pools), taps

    def cells(self, x: Tensor) -> Cells:
        return _cells_of(x, self.pools, self.taps)

    def forward(self, x: Tensor) -> Tensor:
        """(B, H, W, C) -> each cell's mean (B, P, C)."""
        return _cell_means(x, self.cells(x))
