"""Window attention through the kernels. The backward pass keeps only Q, K and V, and makes the weights again."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from transom.fast.cpu.depthwise import by_vector
from transom.fast.cpu.launch import LANES, Rows, floats, launch
from transom.ops.attention import Pooled
from transom.ops.windows import Windows

_OVERRUN = 8  # the most that a product's rows, or a short copy, go past their end


class _Grid(NamedTuple):
    """The Python side of the kernels' `Grid`."""

    height: int
    width: int
    heads: int
    size: int
    halo: int
    top: int
    left: int
    rows: int
    columns: int
    pooled: int
    pitch: int
    most_keys: int
    table_room: int

    def scratch_size(self, backward: bool) -> int:
        queries, keys = (self.pitch + _OVERRUN) * LANES, self.most_keys * LANES
        weights = self.most_keys * self.pitch
        return 4 * queries + self.table_room + 2 * keys + weights + (weights + queries + keys if backward else 0)


class Dcpe(NamedTuple):
    """The Python side of the kernels' `Dcpe`."""

    near: Tensor | None = None
    far: Tensor | None = None
    which: Tensor | None = None


_NO_DCPE = Dcpe()
Context = tuple[Tensor | None, ...]  # in float32: the table, the pooled keys, values and bias, and LePE's taps


def _whole_vectors(count: int) -> int:
    return -(-count // LANES) * LANES


def table_room(windows: Windows) -> int:
    return _whole_vectors(windows.offsets**2 + _OVERRUN)


def _grid(qkv: Tensor, windows: Windows, pooled_keys: Tensor | None) -> _Grid:
    _, height, width, channels = qkv.shape
    size, pooled = windows.size, 0 if pooled_keys is None else pooled_keys.shape[2]
    top, left = (size // 2 - size if windows.shifted and tokens > size else 0 for tokens in (height, width))
    counts = windows.count(height - top), windows.count(width - left)
    room = _whole_vectors(size**2), pooled + windows.span**2 + _OVERRUN, table_room(windows)
    return _Grid(height, width, channels // (3 * LANES), size, windows.halo, top, left, *counts, pooled, *room)


def _broadcast(bias: Tensor | None, *shape: int) -> tuple[Any, ...]:
    return (None, (0, 0, 0)) if bias is None else (bias, bias.expand(shape).stride()[:3])


def _operands(qkv: Rows, grid: _Grid, windows: Windows, context: Context, dcpe: Dcpe = _NO_DCPE) -> tuple[Any, ...]:
    table, keys, values, bias, lepe = context
    each_window = qkv.values.shape[0], grid.heads, grid.rows * grid.columns
    tables = _broadcast(table, *each_window, windows.offsets, windows.offsets)
    pooled = keys, values, *_broadcast(bias, *each_window, grid.pooled)
    return qkv, *tables, *pooled, lepe, dcpe.near, dcpe.far, None if dcpe.which is None else (dcpe.which.data_ptr(),)


def attend_rows(qkv: Rows, windows: Windows, context: Context, dcpe: Dcpe = _NO_DCPE) -> Tensor:
    """(B, H, W, 3 * width) -> (B, H, W, width), without gradients."""
    grid, images = _grid(qkv.values, windows, context[1]), qkv.values.shape[0]
    out = qkv.values.new_empty(images, grid.height, grid.width, grid.heads * LANES)
    operands = _operands(qkv, grid, windows, context, dcpe)
    launch("attend", images * grid.rows * grid.heads, grid.scratch_size(False), grid, *operands, Rows(out))
    return out


def lepe_taps(conv: nn.Conv2d) -> Tensor:
    assert conv.bias is not None
    return by_vector(torch.cat([conv.weight.flatten(1), conv.bias[:, None]], 1), conv.out_channels)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, windows: Windows, qkv: Tensor, *context: Tensor | None) -> Tensor:
        ctx.windows = windows
        ctx.save_for_backward(qkv, *context)
        return attend_rows(Rows(qkv), windows, context)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        qkv, *context = ctx.saved_tensors
        table, keys, values, bias, lepe = context
        grid = _grid(qkv, ctx.windows, keys)

        def parts(x: Tensor | None, count: int, axes: int) -> Tensor | None:
            return None if x is None else x.new_zeros(len(qkv), grid.heads, count, *x.shape[-axes:])

        windows = grid.rows * grid.columns
        d_table, d_bias = parts(table, windows, 2), parts(bias, windows, 1)
        d_keys, d_values, d_lepe = (parts(x, grid.rows, 2) for x in (keys, values, lepe))
        d_qkv = torch.zeros_like(qkv) if grid.halo else torch.empty_like(qkv)
        operands = _operands(Rows(qkv), grid, ctx.windows, tuple(context))
        arguments = grid, *operands, Rows(grad.contiguous()), Rows(d_qkv), d_table, d_keys, d_values, d_bias, d_lepe
        phases = ctx.windows.count(ctx.windows.span)
        for phase in range(min(phases, grid.rows)):
            items = len(qkv) * len(range(phase, grid.rows, phases)) * grid.heads
            launch("attend_backward", items, grid.scratch_size(True), *arguments, (phase, phases))
        # Autograd sums each gradient over the axes on which its input was broadcast.
        d_keys, d_values, d_lepe = (None if x is None else x.sum(2) for x in (d_keys, d_values, d_lepe))
        return None, d_qkv, d_table, d_keys, d_values, d_bias, d_lepe


def attend_cpu(
    qkv: Tensor, windows: Windows, table: Tensor | None, pooled: Pooled | None, lepe: nn.Conv2d | None = None
) -> Tensor:
    """`ops.attention.attend`, plus LePE if its convolution is given. LePE needs windows with no halo or shift."""
    taps = None if lepe is None else lepe_taps(lepe)
    context = *(None if x is None else floats(x) for x in (table, *(pooled or [None] * 3))), taps
    if torch.is_grad_enabled():
        return _Attention.apply(windows, qkv.contiguous(), *context)
    return attend_rows(Rows(qkv.contiguous()), windows, context)
