"""The parts of a block with gradients. Norms, GELU and attention weights are made again in the backward pass."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.layers import Mlp, WindowAttention, convolve
from transom.backbones.win import WinBlock
from transom.fast.cpu.depthwise import Depthwise
from transom.fast.cpu.inference import band_length
from transom.fast.cpu.tokens import Gelu, LayerNorm
from transom.fast.dispatch import compute_dtype, suits_kernels
from transom.fast.products import linear_of


def _layer_norm(x: Tensor, gain: Tensor, bias: Tensor, *, eps: float, kernel_dtype: torch.dtype | None) -> Tensor:
    if kernel_dtype:
        return LayerNorm.apply(x.contiguous(), gain, bias, eps, kernel_dtype)
    # Autocast is off when the backward pass calls this, and only the CPU mixes dtypes without it.
    return F.layer_norm(x if x.is_cpu else x.to(gain.dtype), gain.shape, gain, bias, eps)


def normalise(norm: nn.LayerNorm, x: Tensor) -> Tensor:
    return _layer_norm(x, norm.weight, norm.bias, eps=norm.eps, kernel_dtype=x.dtype if suits_kernels(x) else None)


def linear(layer: nn.Linear, x: Tensor) -> Tensor:
    return linear_of(layer.weight, layer.bias, lambda kept: kept, x)


def norm_linear(norm: nn.LayerNorm, layer: nn.Linear, x: Tensor) -> Tensor:
    """layer(norm(x))."""
    make = partial(_layer_norm, eps=norm.eps, kernel_dtype=compute_dtype(x) if suits_kernels(x) else None)
    return linear_of(layer.weight, layer.bias, make, x, norm.weight, norm.bias)


def attention_branch(norm: nn.LayerNorm, attn: WindowAttention, x: Tensor) -> Tensor:
    """attn(norm(x))."""
    return linear(attn.proj, attn.mix(norm_linear(norm, attn.qkv, x)))


def mlp_branch(norm: nn.LayerNorm, mlp: Mlp, x: Tensor) -> Tensor:
    """mlp(norm(x)). A CPU takes it in bands of tokens, so that the wide hidden layer is read from the cache."""
    gelu = Gelu.apply if suits_kernels(x) else F.gelu

    def branch(tokens: Tensor) -> Tensor:
        return linear_of(mlp.fc2.weight, mlp.fc2.bias, gelu, norm_linear(norm, mlp.fc1, tokens))

    tokens = x.flatten(0, 2)
    length = band_length(len(tokens), x.shape[3]) if x.is_cpu else len(tokens)
    if length == len(tokens):
        return branch(x)
    return torch.cat([branch(band) for band in tokens.split(length)]).view(x.shape)


def cross_windows(block: WinBlock, x: Tensor) -> Tensor:
    if block.form == "none":
        return x
    normed, conv = normalise(block.conv_norm, x), block.conv
    convolved = Depthwise.apply(normed, conv.weight, conv.bias) if suits_kernels(x) else convolve(conv, normed)
    return block.with_skip(convolved, x, normed)
