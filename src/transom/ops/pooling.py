"""Average pooling as two small matrices, one an axis: dilation comes free, and any size exports and runs on MPS."""

from typing import NamedTuple

import torch
from torch import Tensor

from transom.ops.tracing import at_least


class Pool(NamedTuple):
    kernel: int
    dilation: int
    stride: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


class AxisCells(NamedTuple):
    """The pooled cells of one scale along one axis of n tokens."""

    weights: Tensor  # (cells, n)
    fits: Tensor  # (cells,), false for a cell that runs past the map
    centre: Tensor  # (cells,), the token under the cell's centre


def _bin_edges(bins: int, tokens: int, device: torch.device) -> tuple[Tensor, Tensor]:
    index = torch.arange(bins, device=device)
    return index * tokens // bins, ((index + 1) * tokens + bins - 1) // bins


def _bin_weights(start: Tensor, end: Tensor, tokens: int) -> Tensor:
    token = torch.arange(tokens, device=start.device)
    return ((token >= start[:, None]) & (token < end[:, None])).float() / (end - start)[:, None].float()


def axis_cells(tokens: int, pool: Pool, taps: int | None, device: torch.device) -> AxisCells:
    """Pool `tokens` directly or, given `taps`, after shrinking them to at most that many.

    There are always two cells, if need be ones that do not fit: exporters single out the sizes 0 and 1.
    """
    length = tokens if taps is None else taps
    first = torch.arange(at_least(length - pool.span, pool.stride) // pool.stride + 1, device=device) * pool.stride
    last = first + pool.span - 1
    along = torch.arange(length, device=device) - first[:, None]
    weights = ((along >= 0) & (along < pool.span) & (along % pool.dilation == 0)).float() / pool.kernel
    start, end = first, last + 1
    if taps is not None:
        tap_start, tap_end = _bin_edges(taps, at_least(tokens, taps), device)
        weights = weights @ _bin_weights(tap_start, tap_end, tokens)
        start, end = tap_start[first.clamp(max=taps - 1)], tap_end[last.clamp(max=taps - 1)]
    fits = (end <= tokens) & (last < length)
    return AxisCells(weights, fits, (start + end) // 2 * fits.long())


def pool_map(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """(B, H, W, C) under weights `rows` (a, H) and `columns` (b, W) -> (B, a, b, C)."""
    x = (rows.to(x.dtype).expand(x.shape[0], -1, -1) @ x.flatten(2)).unflatten(2, x.shape[2:])
    return columns.to(x.dtype).expand(*x.shape[:2], -1, -1) @ x


def adaptive_pool(x: Tensor, bins: int) -> Tensor:
    """Adaptive average pooling: (B, H, W, C) -> (B, bins, bins, C)."""
    rows, columns = (_bin_weights(*_bin_edges(bins, n, x.device), n) for n in x.shape[1:3])
    return pool_map(x, rows, columns)
