"""Window attention for CPUs: batched matrix products over bands of windows that fit the cache.

One gather of d-wide rows does the padding, halo, shift and head split together. The backward pass keeps only
`qkv`, and makes each band's weights again. Keys are read in reverse order: a query's bias is then one forward run
of the table, and is added through a strided view instead of being gathered.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from transom.ops.attention_reference import HEAD_DIM, SCALE, Pooled
from transom.ops.dispatch import BAND
from transom.ops.windows import Windows, window_layout

Band = tuple[slice, slice]  # images, windows


def _cut(x: Tensor, band: Band) -> Tensor:
    """A band of (B or 1, h, N or 1, ...)."""
    images, windows = band
    return x[images if x.shape[0] > 1 else slice(None), :, windows if x.shape[2] > 1 else slice(None)]


def _expand_table(table: Tensor, windows: Windows) -> Tensor:
    """(..., S, S) -> a view (..., M, M, K) over reversed keys."""
    by_column = table.unfold(-1, windows.span, 1).transpose(-3, -2).contiguous().flatten(-2)
    return by_column.unfold(-1, windows.span**2, windows.span).transpose(-3, -2)


def _fold_table(grad: Tensor, windows: Windows) -> Tensor:
    """The transpose of `_expand_table`: (..., Q, K) -> (..., S, S)."""
    size, span, offsets = windows.size, windows.span, windows.offsets
    grad = grad.unflatten(-2, (size, size))
    by_column = grad.new_zeros(*grad.shape[:-3], size, offsets * span)
    for row in range(size):
        by_column[..., row * span : (row + span) * span] += grad[..., row, :, :]
    by_column = by_column.unflatten(-1, (offsets, span)).transpose(-3, -2).flatten(-2)
    column = (torch.arange(size)[:, None] + torch.arange(span)).flatten()
    return by_column @ torch.eye(offsets, dtype=grad.dtype)[column]


class _Bands:
    """The operands of one attention call, served a band at a time as (b, h, n, tokens, d)."""

    def __init__(self, qkv: Tensor, windows: Windows, table: Tensor | None, pooled: Pooled | None) -> None:
        self.batch, height, width, channels = qkv.shape
        self.tokens, self.heads = height * width, channels // (3 * HEAD_DIM)
        self.rows = qkv.view(-1, HEAD_DIM)
        self.windows, self.table, self.pooled = windows, table, pooled
        self.layout = window_layout(qkv, windows)
        self.keys = self.layout.keys.flip(1)
        self.count, self.near = self.keys.shape
        self.mask = None
        if not windows.tile_exactly(height, width):
            self.mask = torch.where(self.layout.allowed.flip(2), 0.0, -torch.inf).to(qkv.dtype)

    def __iter__(self) -> Iterator[Band]:
        keys = self.near + (self.pooled.keys.shape[2] if self.pooled else 0)
        fit = max(1, BAND // (self.heads * self.windows.size**2 * keys))
        images, windows = max(1, fit // self.count), min(fit, self.count)
        for image in range(0, self.batch, images):
            for window in range(0, self.count, windows):
                yield slice(image, image + images), slice(window, window + windows)

    def index(self, tokens: Tensor, band: Band, parts: int = 3) -> Tensor:
        """(b, h, n, tokens) rows of a map that holds `parts` x h rows a token."""
        stride = parts * self.heads
        start = torch.arange(self.batch)[band[0], None] * (self.tokens * stride) + torch.arange(self.heads)
        return start[:, :, None, None] + tokens[band[1]] * stride

    def read(self, part: int, index: Tensor) -> Tensor:
        return self.rows[part * self.heads :].index_select(0, index.flatten()).view(*index.shape, HEAD_DIM)

    def weights(self, q: Tensor, k: Tensor, band: Band) -> Tensor:
        """The softmax (b, h, n, Q, K + P), for queries that are already scaled."""
        logits = q @ k.mT
        if self.table is not None:
            logits.unflatten(3, (self.windows.size, -1)).add_(_expand_table(_cut(self.table, band), self.windows))
        if self.mask is not None:
            logits += self.mask[band[1]]
        if self.pooled is not None:
            far = _times_shared(q, self.pooled.keys[band[0]].mT)
            logits = torch.cat([logits, far.add_(_cut(self.pooled.bias, band)[:, :, :, None])], -1)
        return logits.softmax(-1)

    def to_map(self, tiles: Tensor) -> Tensor:
        """(B, h, N, Q, d) -> (B * H * W * h, d)."""
        start = torch.arange(self.batch * self.heads).view(self.batch, 1, self.heads) * self.layout.queries.numel()
        return tiles.view(-1, HEAD_DIM).index_select(0, (start + self.layout.slots[:, None]).flatten())


def _times_shared(x: Tensor, shared: Tensor) -> Tensor:
    """(b, h, n, Q, i) @ (b, h, i, j), without a copy of `shared` for each window."""
    return (x.flatten(2, 3) @ shared).unflatten(2, x.shape[2:4])


def _bands(qkv: Tensor, windows: Windows, table: Tensor | None, *pooled: Any) -> _Bands:
    return _Bands(qkv, windows, table, None if pooled[0] is None else Pooled(*pooled))


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, windows: Windows, qkv: Tensor, table: Tensor | None, *pooled: Tensor | None) -> Tensor:
        ctx.windows = windows
        ctx.save_for_backward(qkv, table, *pooled)
        bands = _bands(qkv, windows, table, *pooled)
        out = qkv.new_empty(bands.batch, bands.heads, bands.count, windows.size**2, HEAD_DIM)
        for band in bands:
            keys = bands.index(bands.keys, band)
            q = bands.read(0, bands.index(bands.layout.queries, band)).mul_(SCALE)
            weights = bands.weights(q, bands.read(1, keys), band)
            mixed = weights[..., : bands.near] @ bands.read(2, keys)
            if bands.pooled is not None:
                mixed += _times_shared(weights[..., bands.near :], bands.pooled.values[band[0]])
            out[band[0], :, band[1]] = mixed
        return bands.to_map(out).view(*qkv.shape[:3], bands.heads * HEAD_DIM)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        qkv, table, *pooled = ctx.saved_tensors
        bands = _bands(qkv, ctx.windows, table, *pooled)
        grad_rows = grad.contiguous().view(-1, HEAD_DIM)
        d_rows = torch.zeros_like(bands.rows)
        sum_dtype = torch.promote_types(qkv.dtype, torch.float32)
        sums: list[Any] = [None if x is None else torch.zeros(x.shape, dtype=sum_dtype) for x in (table, *pooled)]
        d_table, d_keys, d_values, d_bias = sums
        for band in bands:
            queries, keys = bands.index(bands.layout.queries, band), bands.index(bands.keys, band)
            q, k, v = bands.read(0, queries).mul_(SCALE), bands.read(1, keys), bands.read(2, keys)
            weights = bands.weights(q, k, band)
            d_out = grad_rows.index_select(0, bands.index(bands.layout.queries, band, parts=1).flatten()).view_as(q)
            if bands.mask is not None:
                d_out *= bands.layout.real[band[1], :, None].to(d_out.dtype)
            d_weights = d_out @ v.mT
            if bands.pooled is not None:
                d_weights = torch.cat([d_weights, _times_shared(d_out, bands.pooled.values[band[0]].mT)], -1)
            d_logits = torch._softmax_backward_data(d_weights, weights, -1, weights.dtype)
            d_near = d_logits[..., : bands.near].contiguous()
            d_q = d_near @ k
            if table is not None:
                target = _cut(d_table, band)
                target += _fold_table(d_near.sum_to_size(*target.shape[:3], *d_near.shape[3:]), ctx.windows)
            if bands.pooled is not None:
                d_far = d_logits[..., bands.near :].contiguous()
                d_q += _times_shared(d_far, bands.pooled.keys[band[0]])
                d_keys[band[0]] += d_far.flatten(2, 3).mT @ q.flatten(2, 3)
                d_values[band[0]] += weights[..., bands.near :].flatten(2, 3).mT @ d_out.flatten(2, 3)
                target = _cut(d_bias, band)
                target += d_far.sum(3).sum_to_size(target.shape)
            parts = (queries, d_q.mul_(SCALE)), (keys, d_near.mT @ q), (keys, weights[..., : bands.near].mT @ d_out)
            for part, (index, values) in enumerate(parts):
                d_rows[part * bands.heads :].index_add_(0, index.flatten(), values.view(-1, HEAD_DIM))
        return None, d_rows.view_as(qkv), *sums


def attend_cpu(qkv: Tensor, windows: Windows, table: Tensor | None, pooled: Pooled | None) -> Tensor:
    dtype = torch.float32 if qkv.dtype == torch.float16 else qkv.dtype  # half-precision logits overflow
    operands = (None if x is None else x.to(dtype).contiguous() for x in (qkv, table, *(pooled or [None] * 3)))
    with torch.autocast("cpu", enabled=False):
        return _Attention.apply(windows, *operands).to(qkv.dtype)
