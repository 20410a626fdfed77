"""Layers without gradients: kernels between packed products, on bands of the map that fit the cache.

`dtype` is that of the products' inputs, where uint8 means int8. The residual stream keeps the weights' own dtype.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from transom.backbones.layers import Offset
from transom.backbones.lgvit import ConvMerge, LGViTBlock
from transom.backbones.pyramid import Stem
from transom.backbones.win import PatchMerge, WinBlock
from transom.fast.cpu.depthwise import depthwise_into
from transom.fast.cpu.launch import Rows
from transom.fast.cpu.mixing import mix
from transom.fast.cpu.products import product
from transom.fast.cpu.tokens import Norm, add_norm, converted, gelu_into, merge_taps, new_rows, normalised
from transom.fast.dispatch import weights_dtype
from transom.ops.windows import join_neighbours, pad_to_multiple

BAND = 1 << 19  # elements of the stream at a time, for each of the first eight threads
Block = WinBlock | LGViTBlock


def band_length(count: int, elements: int) -> int:
    """How many of `count` things of this many elements go in a band, with the bands as equal as can be."""
    most = max(1, BAND * min(torch.get_num_threads(), 8) // elements)
    return -(-count // -(-count // most))


def _norm(layer: nn.LayerNorm) -> Norm:
    return layer.weight, layer.bias, layer.eps


def _bands(step: int, *maps: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Maps (B, H, ...) side by side: some images at a time, or else rows in multiples of `step`."""
    batch, height, width, channels = maps[0].shape
    if maps[0].numel() <= BAND:
        yield maps
        return
    for images in zip(*(x.split(band_length(batch, height * width * channels)) for x in maps), strict=True):
        rows = height if len(images[0]) > 1 else step * band_length(-(-height // step), step * width * channels)
        yield from zip(*(x.split(rows, 1) for x in images), strict=True)


def _attention_branch(block: Block, x: Tensor, dtype: torch.dtype) -> Rows:
    if isinstance(attention := block.attn, Offset):
        return Rows(attention.bias.expand_as(x).contiguous())
    qkv = product(attention.qkv, normalised(x, _norm(block.norm1), dtype))
    return product(attention.proj, converted(Rows(mix(attention, qkv)), dtype))


def _add_mlp(block: Block, x: Tensor, dtype: torch.dtype) -> None:
    if isinstance(mlp := block.mlp, Offset):
        x += mlp.bias
        return
    for (band,) in _bands(1, x):
        hidden = product(mlp.fc1, normalised(band, _norm(block.norm2), dtype))
        hidden = gelu_into(new_rows(hidden.values.shape, dtype) if dtype == torch.uint8 else hidden, hidden)
        add_norm(stream := Rows(band), product(mlp.fc2, hidden), summed=stream)


def _add_attention(block: Block, x: Tensor, out: Tensor, dtype: torch.dtype) -> None:
    for band, result in _bands(_rows_apart(block, x), x, out):
        add_norm(Rows(band), _attention_branch(block, band, dtype), summed=Rows(result))


def _add_attention_and_convolve(block: WinBlock, x: Tensor, out: Tensor, dtype: torch.dtype) -> None:
    normed = torch.empty_like(out)
    for band, result, normed_band in _bands(_rows_apart(block, x), x, out, normed):
        branch, summed = _attention_branch(block, band, dtype), Rows(result) if block.form == "early" else None
        add_norm(Rows(band), branch, summed, _norm(block.conv_norm), Rows(normed_band))
    skip = {"late": normed, "early": out, "plain": None}[block.form]
    depthwise_into(out, normed, block.conv.weight, block.conv.bias, skip)


def _rows_apart(block: Block, x: Tensor) -> int:
    """How many rows of the map the attention can take without the rest."""
    if isinstance(attention := block.attn, Offset):
        return 1
    windows = attention.windows
    return x.shape[1] if windows.halo or windows.shifted or getattr(attention, "pool", None) else windows.size


def run_block(block: Block, x: Tensor, dtype: torch.dtype) -> Tensor:
    out = x.new_empty(x.shape, dtype=weights_dtype(block))
    for images, result in _bands(x.shape[1], x.contiguous(), out):
        if isinstance(block, WinBlock) and block.form != "none":
            _add_attention_and_convolve(block, images, result, dtype)
        else:
            _add_attention(block, images, result, dtype)
        _add_mlp(block, result, dtype)
    return out


def _new_map(like: Tensor, stride: int, channels: int, norm: nn.LayerNorm) -> Tensor:
    return norm.weight.new_empty(like.shape[0], -(-like.shape[1] // stride), -(-like.shape[2] // stride), channels)


def run_stem(stem: Stem, images: Tensor, dtype: torch.dtype) -> Tensor:
    """Pixels are never quantised, since the stem costs little."""
    x = pad_to_multiple(images.permute(0, 2, 3, 1), 4)
    out = _new_map(x, 4, stem.proj.out_channels, stem.norm)
    patches = x.unflatten(2, (-1, 4)).unflatten(1, (-1, 4)).transpose(2, 3)
    for result, band in _bands(1, out, patches):
        tokens = band.flatten(3).to(images.dtype if dtype == torch.uint8 else dtype)
        add_norm(product(stem.proj, Rows(tokens)), norm=_norm(stem.norm), normed=Rows(result))
    return out


def _merge_into(out: Tensor, merge: PatchMerge | ConvMerge, tokens: Rows) -> None:
    merged = product(merge.reduction, tokens)
    if isinstance(merge.expansion, nn.Linear):
        merged = product(merge.expansion, converted(merged, tokens.values.dtype))
    add_norm(merged, summed=Rows(out))


def run_patch_merge(merge: PatchMerge, x: Tensor, dtype: torch.dtype) -> Tensor:
    out = _new_map(x, 2, 2 * x.shape[3], merge.norm)
    for result, pairs in _bands(1, out, pad_to_multiple(x, 2).unflatten(1, (-1, 2))):
        joined = join_neighbours(pairs.flatten(1, 2), 2).contiguous()
        _merge_into(result, merge, normalised(joined, _norm(merge.norm), dtype))
    return out


def run_conv_merge(merge: ConvMerge, x: Tensor, dtype: torch.dtype) -> Tensor:
    out = _new_map(x, 2, 2 * x.shape[3], merge.norm)
    normed = normalised(x.contiguous(), _norm(merge.norm), x.dtype if dtype == torch.uint8 else dtype).values
    tokens = out.flatten(0, 2)
    length = band_length(*tokens.shape)
    for first in range(0, tokens.shape[0], length):
        band = tokens[first : first + length]
        _merge_into(band, merge, merge_taps(normed, first, band.shape[0], dtype))
    return out
