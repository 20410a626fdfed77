"""An attention's `mix` without gradients. The kernels read a product as it comes, and make the context themselves."""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from transom.backbones.layers import WindowAttention
from transom.backbones.pooled_keys import Cells, KeyPool
from transom.backbones.position import DCPE, LePE, plain_offsets, pooled_offsets
from transom.fast.cpu.attention import Dcpe, attend_rows, lepe_taps, table_room
from transom.fast.cpu.launch import CPU, LANES, Rows, launch
from transom.fast.cpu.packing import memo_of
from transom.fast.cpu.tokens import converted
from transom.ops.tracing import for_size, without_autocast
from transom.ops.windows import Windows


def _pooled(qkv: Rows, cells: Cells) -> Tensor:
    """The keys and the values (2, B, h, P, d)."""
    images, height, width, channels = qkv.values.shape
    heads, pooled, first = channels // (3 * LANES), cells.mask.shape[0], 0
    out = torch.empty(2, images, heads, pooled, LANES, dtype=torch.float32, device=CPU)
    for down, across in cells.axes:
        rows, columns = down.weights.shape[0], across.weights.shape[0]
        scale = images, height, width, heads, rows, columns, first, pooled
        launch("pool_keys", images * rows * 2 * heads, width * LANES, scale, qkv, down.weights, across.weights, out)
        first += rows * columns
    return out


def _window_grid(height: int, width: int, windows: Windows) -> Tensor:
    """What DCPE's offsets take their sizes from."""
    return torch.empty(1, windows.count(height), windows.count(width), 0, device=CPU)


def _build_pooled_offsets(height: int, width: int, setting: tuple[Any, ...], _: object) -> tuple[Tensor, Tensor]:
    windows, *pooling = setting
    cells = KeyPool(*pooling).cells(torch.empty(1, height, width, 0, device=CPU))
    return pooled_offsets(_window_grid(height, width, windows), windows, cells)


def _vectors(dcpe: DCPE, offsets: Tensor) -> Tensor:
    with without_autocast(offsets):
        return dcpe.vectors(offsets).float()


def _mix_with_dcpe(qkv: Rows, windows: Windows, dcpe: DCPE, pool: KeyPool | None) -> Tensor:
    def near_vectors() -> Tensor:
        vectors = _vectors(dcpe, plain_offsets(_window_grid(1, 1, windows), windows)).permute(1, 2, 0)
        return F.pad(vectors, (0, table_room(windows) - vectors.shape[2])).contiguous()

    memo = memo_of(dcpe)
    near = memo(windows, near_vectors)
    if not pool:
        return attend_rows(qkv, windows, (None,) * 5, Dcpe(near))
    cells = pool.cells(qkv.values)
    offsets, which = for_size(_build_pooled_offsets, qkv.values, (windows, pool.pools, pool.taps))
    far = memo((*map(windows.count, qkv.values.shape[1:3]), cells.scales), lambda: _vectors(dcpe, offsets))
    return attend_rows(qkv, windows, (None, *_pooled(qkv, cells).unbind(), cells.mask, None), Dcpe(near, far, which))


def mix(attention: WindowAttention, qkv: Rows) -> Tensor:
    """(B, H, W, 3 * width) -> (B, H, W, width)."""
    windows, pos = attention.windows, cast(Any, attention.pos)
    if isinstance(pos, DCPE):
        return _mix_with_dcpe(qkv, windows, pos, cast(Any, attention.pool))
    if isinstance(pos, LePE) and not windows.shifted:
        return attend_rows(qkv, windows, (*[None] * 4, memo_of(pos)("taps", lambda: lepe_taps(pos.conv))))
    return attention.mix(converted(qkv, qkv.values.dtype).values)
