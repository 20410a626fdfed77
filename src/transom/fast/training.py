"""The parts of a block with gradients. Norms, GELU and attention weights are made again in the backward pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from transom.backbones.layers import Offset, convolve
from transom.backbones.lgvit import ConvMerge, LocalGlobalAttention
from transom.backbones.win import WinBlock
from transom.fast.cpu.depthwise import Depthwise
from transom.fast.cpu.inference import Block, band_length
from transom.fast.cpu.products import as_matrix
from transom.fast.cpu.tokens import LayerNorm, merge_taps
from transom.fast.dispatch import compute_dtype, suits_kernels
from transom.fast.products import GeluLinear, linear_of
from transom.ops.windows import real_tokens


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


def _attention_branch(block: Block, x: Tensor) -> Tensor:
    attn = block.attn
    if isinstance(attn, Offset):
        return attn(x)
    return linear(attn.proj, attn.mix(norm_linear(block.norm1, attn.qkv, x)))


def _mlp_branch(block: Block, x: Tensor) -> Tensor:
    """A CPU takes it in bands of tokens, so that the wide hidden layer is read from the cache."""
    if isinstance(block.mlp, Offset):
        return block.mlp(x)
    fc1, fc2 = block.mlp.fc1, block.mlp.fc2
    if not suits_kernels(x):
        return linear_of(fc2.weight, fc2.bias, F.gelu, norm_linear(block.norm2, fc1, x))
    tokens = x.flatten(0, 2)
    length = band_length(*tokens.shape)
    bands = tokens.split(length) if length < len(tokens) else [tokens]
    outs = [GeluLinear.apply(norm_linear(block.norm2, fc1, band), fc2.weight, fc2.bias) for band in bands]
    return (torch.cat(outs) if len(outs) > 1 else outs[0]).view(x.shape)


def drops_paths(block: Block) -> bool:
    return block.drop_path.training and block.drop_path.drop_prob > 0


def _add_branch(block: Block, branch: Callable[[Block, Tensor], Tensor], x: Tensor) -> Tensor:
    """x + drop_path(branch(x)). A CPU leaves out the images that are dropped; a GPU would have to wait to know them."""
    if not (x.is_cpu and drops_paths(block)):
        return x + block.drop_path(branch(block, x))
    scales = block.drop_path(x.new_ones(len(x), 1, 1, 1, dtype=compute_dtype(x)))
    kept, scale = scales.flatten().nonzero().flatten(), float(scales.max())
    if len(kept) in (0, len(x)):  # with none kept, the weights must still get gradients, as other ranks expect them
        return x.add(branch(block, x), alpha=scale)
    return _AddToSome.apply(x, branch(block, x.index_select(0, kept)).to(x.dtype), kept, scale)


class _AddToSome(torch.autograd.Function):
    """`index_add`, whose own backward pass would keep what was added."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, added: Tensor, images: Tensor, scale: float) -> Tensor:
        ctx.images, ctx.scale = images, scale
        return x.index_add(0, images, added, alpha=scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad, grad.index_select(0, ctx.images).mul_(ctx.scale), None, None


def run_block(block: Block, x: Tensor) -> Tensor:
    x = _add_branch(block, _attention_branch, x)
    if isinstance(block, WinBlock) and block.form != "none":
        normed, conv = normalise(block.conv_norm, x), block.conv
        convolved = Depthwise.apply(normed, conv.weight, conv.bias) if suits_kernels(x) else convolve(conv, normed)
        x = block.with_skip(convolved, x, normed)
    return _add_branch(block, _mlp_branch, x)


class _Taps(torch.autograd.Function):
    """`merge_taps` as tokens (B, H', W', 9C). PyTorch's own backward pass through `unfold` is slow."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.shape, places = x.shape, x[:, ::2, ::2].shape[:3]
        return merge_taps(x, 0, places.numel(), x.dtype).values.unflatten(0, places)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        batch, height, width, channels = ctx.shape
        d_x = grad.new_zeros(batch, height + 2, width + 2, channels)
        for tap, part in enumerate(grad.split(channels, 3)):
            d_x[:, tap // 3 : tap // 3 + height : 2, tap % 3 : tap % 3 + width : 2] += part
        return d_x[:, 1:-1, 1:-1]


def run_conv_merge(merge: ConvMerge, x: Tensor) -> Tensor:
    """For a CPU, whose matrix products are faster than its convolutions."""
    conv = merge.reduction
    return merge.expansion(linear_of(as_matrix(conv.weight), conv.bias, _Taps.apply, normalise(merge.norm, x)))


class Means(torch.autograd.Function):
    """`qkv` and `attn.means(qkv)`. The means' gradients are added to that of `qkv` in place, where autograd would make
    a whole map for each."""

    @staticmethod
    def forward(ctx: Any, attn: LocalGlobalAttention, qkv: Tensor) -> tuple[Tensor | None, ...]:
        ctx.windows, ctx.cells = attn.windows, attn.pool and attn.pool.cells(qkv)
        return qkv, *attn.means(qkv)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_qkv: Tensor, d_mean_q: Tensor | None, d_cells: Tensor | None) -> tuple[None, Tensor]:
        _, height, width, _ = d_qkv.shape
        if d_mean_q is not None:
            size, shares = ctx.windows.size, d_mean_q / real_tokens(d_qkv, ctx.windows)
            by_column = shares.to(d_qkv.dtype).repeat_interleave(size, 2)[:, :, :width]
            d_qkv[..., : shares.shape[3]] += by_column.repeat_interleave(size, 1)[:, :height]
        if d_cells is not None:
            axes = [(rows.weights.to(d_qkv.dtype), columns.weights.to(d_qkv.dtype)) for rows, columns in ctx.cells.axes]
            scales = zip(axes, d_cells.split([len(rows) * len(columns) for rows, columns in axes], 1), strict=True)
            by_column = torch.cat([columns.T @ d.unflatten(1, (len(rows), -1)) for (rows, columns), d in scales], 1)
            spread = torch.cat([rows for rows, _ in axes]).T.expand(len(d_qkv), -1, -1)
            d_qkv.flatten(2).baddbmm_(spread, by_column.flatten(2).to(d_qkv.dtype))
        return None, d_qkv
