"""Convolutions on channels-last maps."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.grad import conv2d_weight

from transom.ops.dispatch import compute_dtype, is_eager, uses_onednn
from transom.ops.linear import is_stock

# oneDNN's weight gradient for a depthwise kernel any wider than this falls back to code about 20 times slower.
_STRIP = 3


class _WideDepthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return F.conv2d(x, weight, bias, padding=weight.shape[-1] // 2, groups=len(weight))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        channels, _, size, _ = weight.shape
        margin = size // 2
        grad = grad.contiguous(memory_format=torch.channels_last)
        d_x = F.conv2d(grad, weight.flip(2, 3), padding=margin, groups=channels)
        padded, strips = F.pad(x, (margin, margin)), []
        for left in range(0, size, _STRIP):
            width = min(_STRIP, size - left)
            moved = padded[..., left : left + x.shape[3] + width - 1].contiguous(memory_format=torch.channels_last)
            shape = (channels, 1, size, width)
            strips.append(conv2d_weight(moved, shape, grad, padding=(margin, 0), groups=channels))
        return d_x, torch.cat(strips, 3), grad.permute(0, 2, 3, 1).flatten(0, 2).sum(0)


def conv_map(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """conv on a map: (B, H, W, C) -> (B, H', W', C')."""
    return conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def depthwise(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """`conv_map` for a depthwise convolution that keeps the size and has a bias."""
    if not (is_eager() and torch.is_grad_enabled() and is_stock(conv, nn.Conv2d) and uses_onednn(x)):
        return conv_map(x, conv)
    dtype = compute_dtype(x)
    operands = (tensor.to(dtype) for tensor in (x.permute(0, 3, 1, 2), conv.weight, conv.bias) if tensor is not None)
    return _WideDepthwise.apply(*operands).permute(0, 2, 3, 1)


def depthwise_on_bands(bands: Sequence[Tensor], conv: nn.Conv2d) -> Iterator[Tensor]:
    """`depthwise` for a map in bands (B, rows, W, C). All but the last have at least half a kernel's rows."""
    if len(bands) == 1:
        yield depthwise(bands[0], conv)
        return
    margin = conv.kernel_size[0] // 2
    for index, band in enumerate(bands):
        above = [bands[index - 1][:, -margin:]] if index else []
        below = [each[:, :margin] for each in bands[index + 1 : index + 2]]
        yield depthwise(torch.cat([*above, band, *below], 1), conv).narrow(1, margin if index else 0, band.shape[1])
