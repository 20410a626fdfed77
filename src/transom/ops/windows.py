"""Which tokens each window reads. Padding, halos and shifts are all index arithmetic, with no branch on a size."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from transom.ops.tracing import for_size, is_fixed, leaf, packed


def _ceil_div(size: int, step: int) -> int:
    """In the form that an exporter can simplify when it is nested."""
    return (size - 1) // step + 1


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
        return _ceil_div(tokens, self.size)

    def tile_exactly(self, height: int, width: int) -> bool:
        """Whether the windows are known to be a plain reshape of the map, so that nothing is masked."""
        if self.halo or self.shifted or not (is_fixed(height) and is_fixed(width)):
            return False
        return height % self.size == width % self.size == 0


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


@leaf
def pad_to_multiple(x: Tensor, step: int) -> Tensor:
    """A map (B, H, W, C), with zeros at the right and bottom up to a multiple of `step`."""
    below, right = (_ceil_div(size, step) * step - size for size in x.shape[1:3])
    return x if is_fixed(below) and is_fixed(right) and below == right == 0 else F.pad(x, (0, 0, 0, right, 0, below))


@leaf
def join_neighbours(x: Tensor, side: int) -> Tensor:
    """Each square of tokens as one, column by column: (B, H, W, C) -> (B, H', W', side * side * C)."""
    rows, columns = (_ceil_div(size, side) for size in x.shape[1:3])
    # The images' rows share an axis, since Core ML takes no more than five.
    strips = packed(pad_to_multiple(x, side)).unflatten(1, (rows, side)).flatten(0, 1)
    return strips.unflatten(2, (columns, side)).permute(0, 2, 3, 1, 4).flatten(2).unflatten(0, (x.shape[0], rows))


@leaf
def partition(x: Tensor, windows: Windows) -> Tensor:
    """(B, H, W, C) -> (B, N, Q, C), zero in the padding."""
    layout = window_layout(x, windows)
    tiles = packed(x).flatten(1, 2).index_select(1, layout.queries.flatten()).unflatten(1, layout.queries.shape)
    return tiles if windows.tile_exactly(*x.shape[1:3]) else tiles * layout.real[..., None].to(x.dtype)


@leaf
def unpartition(tiles: Tensor, like: Tensor, windows: Windows) -> Tensor:
    """(B, N, Q, C) -> (B, H, W, C), at the size of the map `like`."""
    return tiles.flatten(1, 2).index_select(1, window_layout(like, windows).slots).unflatten(1, like.shape[1:3])


def _build_counts(height: int, width: int, windows: Windows, device: torch.device) -> Tensor:
    rows, columns = (_axis(tokens, windows, 0, device)[1].sum(1) for tokens in (height, width))
    return (rows[:, None] * columns)[..., None].float()


def real_tokens(x: Tensor, windows: Windows) -> Tensor:
    """How many tokens of the map each unshifted window holds: (rows, columns, 1)."""
    return for_size(_build_counts, x, windows)


@leaf
def window_mean(x: Tensor, windows: Windows) -> Tensor:
    """Each unshifted window's mean, in at least float32: (B, H, W, C) -> (B, rows, columns, C)."""
    (rows, columns), size = map(windows.count, x.shape[1:3]), windows.size
    strips = (
        pad_to_multiple(x, size).unflatten(1, (rows, size)).sum(2, dtype=torch.promote_types(x.dtype, torch.float32))
    )
    return strips.unflatten(2, (columns, size)).sum(3) / real_tokens(x, windows)


def expand_table(table: Tensor, windows: Windows) -> Tensor:
    """A table (..., S, S), by the offset of query minus key as Swin's is, for each query and key: (..., Q, K).

    Each query's part is a square of the table. Slices copy it by rows, where a gather would go number by number.
    """
    span, starts = windows.span, range(windows.size - 1, -1, -1)
    table = table.flip(-2, -1)
    by_column = torch.cat([table[..., start : start + span] for start in starts], -2)
    by_column = by_column.flatten(-2).unflatten(-1, (windows.size, -1))
    return torch.cat([by_column[..., start * span : (start + span) * span] for start in starts], -2)
