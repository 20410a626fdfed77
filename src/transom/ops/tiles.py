"""Between a map and its plain windows in one copy, forward and backward, at any size. For eager mode only."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor


def _runs(tokens: int, size: int) -> Iterator[tuple[slice, slice, int]]:
    """Tokens, windows and tokens a window: of an axis's whole windows, then of its partial one."""
    whole, rest = divmod(tokens, size)
    if whole:
        yield slice(whole * size), slice(whole), size
    if rest:
        yield slice(whole * size, None), slice(whole, None), rest


def _twin_views(x: Tensor, tiles: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Views of the same tokens in a map (B, H, W, C) and in its tiles (B, rows, columns, M, M, C)."""
    for (y, rows, height), (x_, columns, width) in product(*(_runs(n, tiles.shape[3]) for n in x.shape[1:3])):
        block = x[:, y, x_].unflatten(2, (-1, width)).unflatten(1, (-1, height)).transpose(2, 3)
        yield block, tiles[:, rows, columns, :height, :width]


class _Split(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, size: int, count: int) -> tuple[Tensor, ...]:
        batch, height, width, channels = x.shape
        ctx.shape, parts = (height, width), []
        for part in x.chunk(count, 3):
            tiles = x.new_empty(batch, -(-height // size), -(-width // size), size, size, channels // count)
            tiles[:, height // size :] = tiles[:, :, width // size :] = 0
            for block, twin in _twin_views(part, tiles):
                twin.copy_(block)
            parts.append(tiles)
        return tuple(parts)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return join_tiles(grads, *ctx.shape), None, None


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, height: int, width: int, *parts: Tensor) -> Tensor:
        batch, _, _, ctx.size, _, channels = parts[0].shape
        ctx.count = len(parts)
        x = parts[0].new_empty(batch, height, width, ctx.count * channels)
        for part, tiles in zip(x.chunk(ctx.count, 3), parts, strict=True):
            for block, twin in _twin_views(part, tiles):
                block.copy_(twin)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *split_tiles(grad, ctx.size, ctx.count)


def split_tiles(x: Tensor, size: int, count: int = 1) -> tuple[Tensor, ...]:
    """(B, H, W, count * C) -> `count` times (B, rows, columns, M, M, C), zero in the padding."""
    return _Split.apply(x, size, count)


def join_tiles(parts: Sequence[Tensor], height: int, width: int) -> Tensor:
    """The inverse of `split_tiles`."""
    return _Join.apply(height, width, *parts)
