"""DConv through the kernels."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from transom.fast.cpu.launch import LANES, NO_ROWS, Rows, floats, launch
from transom.fast.cpu.packing import derived

_TILE = 15


def _launch(name: str, x: Tensor, kernel: int, *arguments: Any) -> None:
    _, height, width, _ = x.shape
    pitch = _TILE + kernel + 1
    tiling = height, width, kernel, -(-height // _TILE), pitch
    launch(name, _items(x), (3 + (2 * _TILE + kernel) * pitch) * LANES, tiling, Rows(x), *arguments)


def _items(x: Tensor) -> int:
    return len(x) * -(-x.shape[1] // _TILE) * (x.shape[3] // LANES)


def by_vector(weight: Tensor, channels: int) -> Tensor:
    """(C, ...) -> (C / 32, taps, 32), as the kernels read a depthwise weight."""
    return floats(weight.flatten(1).unflatten(0, (channels // LANES, LANES)).mT)


def _taps(weight: Tensor) -> Tensor:
    return by_vector(weight, len(weight))


def depthwise_into(out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, skip: Tensor | None = None) -> Tensor:
    """out = conv(x) + skip, for contiguous maps (B, H, W, C). `skip` may be `out` itself."""
    channels, kernel = x.shape[3], weight.shape[3]
    taps = derived(weight, _taps)
    assert len(weight) == channels, "the map does not have the layer's width"
    bias = None if bias is None else floats(bias).view(channels)
    _launch("depthwise", x, kernel, taps, bias, NO_ROWS if skip is None else Rows(skip), Rows(out))
    return out


class Depthwise(torch.autograd.Function):
    """A depthwise convolution that keeps the size of a contiguous map (B, H, W, C)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return depthwise_into(torch.empty_like(x), x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad, (channels, _, kernel, _) = grad.contiguous(), weight.shape
        d_x, d_weight = depthwise_into(torch.empty_like(x), grad, weight.flip(2, 3), None), None
        if ctx.needs_input_grad[1]:
            parts = x.new_zeros(_items(x), kernel * kernel, LANES, dtype=torch.float32)
            _launch("depthwise_weight_gradient", x, kernel, Rows(grad), parts)
            d_weight = parts.unflatten(0, (-1, channels // LANES)).sum(0).mT.reshape(weight.shape)
        return d_x, d_weight, grad.flatten(0, 2).sum(0)
