"""Which tokens each window reads. Padding, halos and shifts are all index arithmetic, with no branch on a size."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from transom.ops.dispatch import is_eager
from transom.ops.size_cache import for_size
from transom.ops.tiles import join_tiles, split_tiles


class Windows(NamedTuple):
    """M x M windows of queries, whose keys reach `halo` tokens further on every side."""

    size: int = 7
    halo: int = 0
    shifted: bool = False

    @property
    def span(self) -> int:
        return self.size + 2 * self.halo

    @property
    def offsets(self) -> int:
        """S: the distinct query-key offsets on one axis."""
        return self.size + self.span - 1

    def count(self, tokens: int) -> int:
        return (tokens + self.size - 1) // self.size

    def tile_exactly(self, height: int, width: int) -> bool:
        """Whether the windows are a plain reshape of the map, so that nothing is masked."""
        return not (self.halo or self.shifted or height % self.size or width % self.size)


class Layout(NamedTuple):
    """Indices into a flattened map. A place outside the map points at a token inside, and is masked."""

    queries: Tensor  # (N, Q)
    real: Tensor  # (N, Q), false for padding
    keys: Tensor  # (N, K)
    allowed: Tensor  # (N, 1 or Q, K)
    slots: Tensor  # (H * W,): each token's place in the flattened `queries`


def _axis(tokens: int, windows: Windows, halo: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Token, is-real and has-wrapped, each (windows, M + 2 halo), and each token's slot (tokens,), on one axis."""
    count = windows.count(tokens)
    starts = torch.arange(count, device=device)[:, None] * windows.size
    place = starts + torch.arange(-halo, windows.size + halo, device=device)
    slot = torch.arange(tokens, device=device)
    wrapped = torch.zeros_like(place, dtype=torch.bool)
    if windows.shifted:
        padded = count * windows.size
        shift = starts[-1].clamp(max=windows.size // 2)  # zero where there is one window
        wrapped = place + shift >= padded
        place = place + shift - wrapped.long() * padded
        slot = slot - shift + (slot < shift).long() * padded
    real = (place >= 0) & (place < tokens)
    return place * real.long(), real, wrapped, slot


def _cross(rows: Tensor, columns: Tensor) -> Tensor:
    """The sum of (a, m) and (b, m) over the grid of both: (a * b, m * m)."""
    return (rows[:, None, :, None] + columns[None, :, None, :]).flatten(2).flatten(0, 1)


def _build_layout(height: int, width: int, windows: Windows, device: torch.device) -> Layout:
    y, y_real, y_wrapped, y_slot = _axis(height, windows, 0, device)
    x, x_real, x_wrapped, x_slot = _axis(width, windows, 0, device)
    queries, real = _cross(y * width, x), _cross(y_real.long(), x_real.long()) == 2
    size = windows.size
    row_slots = y_slot // size * (windows.count(width) * size * size) + y_slot % size * size
    slots = (row_slots[:, None] + (x_slot // size * size * size + x_slot % size)).flatten()
    keys, allowed = queries, real[:, None]
    if windows.halo:
        y, y_real, _, _ = _axis(height, windows, windows.halo, device)
        x, x_real, _, _ = _axis(width, windows, windows.halo, device)
        keys, allowed = _cross(y * width, x), (_cross(y_real.long(), x_real.long()) == 2)[:, None]
    elif windows.shifted:
        region = _cross(y_wrapped.long() * 2, x_wrapped.long())
        # A padded query may see padding, so that no row of the softmax is empty.
        allowed = (region[:, :, None] == region[:, None]) & (allowed | ~real[:, :, None])
    return Layout(queries, real, keys, allowed, slots)


def window_layout(x: Tensor, windows: Windows) -> Layout:
    """The layout of a map (B, H, W, C)."""
    return for_size(_build_layout, x, windows)


def packed(x: Tensor) -> Tensor:
    """`x.contiguous()`, without the question about sizes that `torch.export` would turn into a limit on them."""
    return x.clone(memory_format=torch.contiguous_format) if torch.compiler.is_exporting() else x.contiguous()


def partition(x: Tensor, windows: Windows) -> Tensor:
    """(B, H, W, C) -> (B, N, Q, C), zero in the padding."""
    if is_eager() and not windows.shifted:
        return split_tiles(x, windows.size)[0].flatten(3, 4).flatten(1, 2)
    layout = window_layout(x, windows)
    tiles = packed(x).flatten(1, 2).index_select(1, layout.queries.flatten()).unflatten(1, layout.queries.shape)
    return tiles * layout.real[..., None].to(x.dtype)


def unpartition(tiles: Tensor, like: Tensor, windows: Windows) -> Tensor:
    """(B, N, Q, C) -> (B, H, W, C), at the size of the map `like`."""
    _, height, width, _ = like.shape
    size = windows.size
    if is_eager() and not windows.shifted:
        grid = tiles.unflatten(2, (size, size)).unflatten(1, (windows.count(height), -1))
        return join_tiles([grid], height, width)
    return tiles.flatten(1, 2).index_select(1, window_layout(like, windows).slots).unflatten(1, (height, width))


def window_mean(x: Tensor, windows: Windows) -> Tensor:
    """The mean over each window's real tokens, in at least float32: (B, H, W, C) -> (B, N, C)."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    if is_eager() and x.device.type == "cpu" and not windows.shifted:
        return F.avg_pool2d(x.contiguous().permute(0, 3, 1, 2), windows.size, ceil_mode=True).flatten(2).mT.to(dtype)
    filled = window_layout(x, windows).real.to(dtype).mean(1, keepdim=True)
    return partition(x, windows).mean(2).to(dtype) / filled


def _build_offsets(_: int, __: int, windows: Windows, device: torch.device) -> Tensor:
    steps = torch.arange(windows.size, device=device)[:, None] + torch.arange(windows.span - 1, -1, -1, device=device)
    return _cross(steps * windows.offsets, steps)


def offset_index(x: Tensor, windows: Windows) -> Tensor:
    """(Q, K) indices into a flattened S x S table, ordered by query minus key as Swin's is."""
    return for_size(_build_offsets, x, windows)
