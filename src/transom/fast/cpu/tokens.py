"""LayerNorm, GELU and a merge's taps through the kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from transom.fast.cpu.launch import CPU, NO_ROWS, Rows, floats, launch

Norm = tuple[Tensor, Tensor, float]  # gain, bias and epsilon

_RUN = 1 << 14  # elements in a work item
_SUMMED_RUN = 1 << 16  # likewise, where each item leaves sums of its own


def _runs(x: Tensor, elements: int) -> tuple[int, tuple[int, int]]:
    """The number of items, and the kernels' `Runs`."""
    tokens, length = x.numel() // x.shape[-1], max(1, elements // x.shape[-1])
    return -(-tokens // length), (tokens, length)


def new_rows(shape: Sequence[int], dtype: torch.dtype) -> Rows:
    """Room for tokens. With uint8 they are quantised."""
    ranges = torch.empty(*shape[:-1], 2, dtype=torch.float32, device=CPU) if dtype == torch.uint8 else None
    return Rows(torch.empty(shape, dtype=dtype, device=CPU), ranges)


def add_norm(
    x: Rows,
    branch: Rows | None = None,
    summed: Rows | None = None,
    norm: Norm | None = None,
    normed: Rows | None = None,
) -> None:
    """Write x + branch to `summed`, and its LayerNorm to `normed`. `summed` may be `x` itself."""
    (items, runs), width = _runs(x.values, _RUN), x.values.shape[-1]
    assert not norm or norm[0].shape == norm[1].shape == (width,), "the tokens do not have the layer's width"
    affine = (floats(norm[0]), floats(norm[1]), float(norm[2])) if norm else (None, None, 0.0)
    launch("add_norm", items, width, runs, x, branch or NO_ROWS, summed or NO_ROWS, *affine, normed or NO_ROWS)


def converted(x: Rows, dtype: torch.dtype) -> Rows:
    if x.values.dtype == dtype and x.ranges is None:
        return x
    add_norm(x, summed=(out := new_rows(x.values.shape, dtype)))
    return out


def normalised(x: Tensor, norm: Norm, dtype: torch.dtype) -> Rows:
    add_norm(Rows(x), norm=norm, normed=(out := new_rows(x.shape, dtype)))
    return out


def merge_taps(x: Tensor, first: int, count: int, dtype: torch.dtype) -> Rows:
    """What `count` outputs of a 3x3 convolution of stride 2 read of `x` (B, H, W, C): (count, 9C)."""
    _, height, width, channels = x.shape
    out = new_rows((count, 9 * channels), dtype)
    items, runs = _runs(out.values, _RUN)
    launch("merge_taps", items, 9 * channels, runs, (first, height, width), Rows(x), out)
    return out


def gelu_into(out: Rows, x: Rows) -> Rows:
    items, runs = _runs(x.values, _RUN)
    launch("gelu", items, x.values.shape[-1], runs, x, out)
    return out


class LayerNorm(torch.autograd.Function):
    """For a contiguous input. The output has the dtype that is asked for."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
        ctx.eps = float(eps)
        ctx.save_for_backward(x, gain)
        return normalised(x, (gain, bias, eps), dtype).values

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, gain = ctx.saved_tensors
        (items, runs), width = _runs(x, _SUMMED_RUN), x.shape[-1]
        d_x, sums = torch.empty_like(x), x.new_zeros(items, 2, width, dtype=torch.float32)
        operands = Rows(x), floats(gain), ctx.eps, Rows(grad.contiguous())
        launch("norm_backward", items, 2 * width, runs, *operands, Rows(d_x), sums)
        return d_x, *sums.sum(0), None, None


def gelu_backward(x: Tensor, grad: Tensor) -> Tensor:
    """Turn `grad` into the gradient of GELU's input `x`, in place, and return GELU's output."""
    (items, runs), out = _runs(x, _RUN), torch.empty_like(x)
    launch("gelu_backward", items, 0, runs, Rows(x), Rows(out), Rows(grad))
    return out
