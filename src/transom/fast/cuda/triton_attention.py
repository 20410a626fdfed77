"""Window attention through the fused Triton kernels."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from transom.fast.cuda.kernels import backward_kernel, forward_kernel
from transom.ops.attention import HEAD_DIM, SCALE, Pooled
from transom.ops.windows import Windows, window_layout

_KEY_BLOCK = 64


def _strides(x: Tensor | None, axes: int) -> list[int]:
    """The leading strides, with 0 wherever `x` broadcasts."""
    return [0 if x is None or x.shape[axis] == 1 else x.stride(axis) for axis in range(axes)]


def _launch(kernel: Any, windows: Windows, operands: tuple[Any, ...], *buffers: Tensor | None) -> None:
    qkv, table, keys, _, bias = operands
    batch, height, width, channels = qkv.shape
    layout, heads = window_layout(qkv, windows), channels // (3 * HEAD_DIM)
    count, allowed = len(layout.queries), layout.allowed.contiguous().view(torch.uint8)
    tensors = (*operands, layout.queries, layout.real.view(torch.uint8), layout.keys, allowed, *buffers)
    with torch.cuda.device_of(qkv):
        kernel[(batch * heads * count,)](
            *(qkv if x is None else x for x in tensors),  # a kernel never touches an operand that is absent
            *(height * width, heads, count, 0 if keys is None else keys.shape[2]),
            *(*_strides(allowed, 2), *_strides(table, 3), *_strides(bias, 3), SCALE),
            SIZE=windows.size,
            SPAN=windows.span,
            HAS_TABLE=table is not None,
            HAS_POOLED=keys is not None,
            QB=max(16, triton.next_power_of_2(windows.size**2)),
            KB=_KEY_BLOCK,
            D=HEAD_DIM,
        )


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, windows: Windows, *operands: Any) -> Tensor:
        qkv = operands[0]
        out = qkv.new_empty(*qkv.shape[:3], qkv.shape[3] // 3)
        log_total = qkv.new_empty(out.numel() // HEAD_DIM, dtype=torch.float32)
        _launch(forward_kernel, windows, operands, out, log_total)
        ctx.windows = windows
        ctx.save_for_backward(*operands, out, log_total)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *operands, out, log_total = ctx.saved_tensors
        qkv, table, keys, values, bias = operands
        windows = ctx.windows
        each_window = (len(qkv), out.shape[3] // HEAD_DIM, windows.count(qkv.shape[1]) * windows.count(qkv.shape[2]))

        def zeros(x: Tensor | None, leading: tuple[int, ...] = ()) -> Tensor | None:
            return None if x is None else x.new_zeros(*leading, *x.shape[len(leading) :], dtype=torch.float32)

        d_qkv = zeros(qkv) if windows.halo else torch.empty_like(qkv)
        sums = d_qkv, zeros(table, each_window), zeros(keys), zeros(values), zeros(bias, each_window)
        _launch(backward_kernel, windows, tuple(operands), out, log_total, grad.contiguous(), *sums)
        return None, *(None if d is None else d.sum_to_size(x.shape) for d, x in zip(sums, operands, strict=True))


def attend_triton(qkv: Tensor, windows: Windows, table: Tensor | None, pooled: Pooled | None) -> Tensor:
    dtypes = qkv.dtype, torch.float32, qkv.dtype, qkv.dtype, torch.float32
    operands = zip((qkv, table, *(pooled or [None] * 3)), dtypes, strict=True)
    return _Attention.apply(windows, *(None if x is None else x.to(dtype).contiguous() for x, dtype in operands))
