"""Window attention for CPUs: batched matrix products over bands of windows that fit the cache.

One gather of d-wide rows does the padding, halo, shift and head split together. The backward pass keeps only
Q, K and V, and makes each band's weights again. Keys are read in reverse order: a query's bias is then one forward run
of the table, and is copied through a strided view instead of being gathered.

Rows of 49 or 169 logits suit vector units badly, so the softmax is taken apart: one flat `exp2`, with the division left
to the d-wide output. Plain and pooled keys then merge by adding their sums.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from transom.ops.attention_reference import HEAD_DIM, SCALE, Pooled
from transom.ops.dispatch import BAND
from transom.ops.windows import Windows, window_layout

Band = tuple[slice, slice]  # images, windows

_TO_BASE_2 = math.log2(math.e)
_SAFE_TOTAL = 2.0**80  # within this factor of 1, sums neither overflow nor lose digits, in float32 or in bf16


class _Weights(NamedTuple):
    """A softmax before its division."""

    near: Tensor  # (b, h, n, Q, K)
    far: Tensor | None  # (b, h, n, Q, P)
    total: Tensor  # (b, h, n, Q, 1)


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


def _add_product(out: Tensor, left: Tensor, right: Tensor, axes: int, beta: float, alpha: float) -> Tensor:
    """beta * out + alpha * left @ right, in place, over the first `axes` axes as a batch."""
    stacked = (x.flatten(0, axes - 1).flatten(1, -2) for x in (left, right))
    out.flatten(0, axes - 1).flatten(1, -2).baddbmm_(*stacked, beta=beta, alpha=alpha)
    return out


def _scaled_product(left: Tensor, right: Tensor) -> Tensor:
    """SCALE times (b, h, n, Q, i) @ (b, h, n, i, j), or @ (b, h, i, j) with no copy for each window."""
    return _add_product(left.new_empty(*left.shape[:4], right.shape[-1]), left, right, right.dim() - 2, 0, SCALE)


def _gather(rows: Tensor, index: Tensor) -> Tensor:
    return rows.index_select(0, index.flatten()).view(*index.shape, HEAD_DIM)


class _Bands:
    """The operands of one attention call, served a band at a time as (b, h, n, tokens, d)."""

    def __init__(self, windows: Windows, like: Tensor, table: Tensor | None, *pooled: Any) -> None:
        """`like` (B, H, W, C) has the output's shape and dtype."""
        self.batch, height, width, channels = like.shape
        self.tokens, self.heads = height * width, channels // HEAD_DIM
        self.dtype, self.windows = like.dtype, windows
        self.table = None if table is None else (table * _TO_BASE_2).to(like.dtype)
        keys, values, bias = pooled
        self.pooled = None if keys is None else Pooled(keys, values, (bias * _TO_BASE_2).to(like.dtype))
        self.layout = window_layout(like, windows)
        self.keys = self.layout.keys.flip(1)
        self.count = len(self.keys)
        self.mask = None
        if not windows.tile_exactly(height, width):
            self.mask = torch.where(self.layout.allowed.flip(2), 0.0, -torch.inf).to(like.dtype)

    def __iter__(self) -> Iterator[Band]:
        keys = self.keys.shape[1] + (self.pooled.keys.shape[2] if self.pooled else 0)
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

    def read(self, qkv: Tensor, band: Band) -> list[Tensor]:
        """Q, K and V."""
        rows, keys = qkv.view(-1, HEAD_DIM), self.index(self.keys, band)
        indices = self.index(self.layout.queries, band), keys, keys
        return [_gather(rows[part * self.heads :], index) for part, index in enumerate(indices)]

    def _logits(self, q: Tensor, k: Tensor, band: Band) -> list[Tensor]:
        """In base 2: the plain keys', and the pooled keys' if there are any."""
        near = q.new_empty(*q.shape[:4], k.shape[3])
        if self.table is not None:
            near.unflatten(3, (self.windows.size, -1)).copy_(_expand_table(_cut(self.table, band), self.windows))
        if self.mask is not None:
            mask = self.mask[band[1]].expand(near.shape[2:])
            near = near.copy_(mask) if self.table is None else near.add_(mask.contiguous())
        biased = self.table is not None or self.mask is not None
        logits = [_add_product(near, q, k.mT, 3, float(biased), SCALE * _TO_BASE_2)]
        if self.pooled is not None:
            keys = self.pooled.keys[band[0]]
            far = q.new_empty(*q.shape[:4], keys.shape[2]).copy_(_cut(self.pooled.bias, band)[:, :, :, None])
            logits.append(_add_product(far, q, keys.mT, 2, 1, SCALE * _TO_BASE_2))
        return logits

    def weights(self, q: Tensor, k: Tensor, band: Band, subtract_maximum: bool = False) -> _Weights:
        parts = self._logits(q, k, band)
        if subtract_maximum:
            top = torch.stack([part.amax(-1, keepdim=True) for part in parts]).amax(0)
            parts = [part.sub_(top) for part in parts]
        near, *far = (part.exp2_() for part in parts)
        total = sum((part.sum(-1, keepdim=True) for part in far), near.sum(-1, keepdim=True))
        low, high = map(float, total.aminmax())
        if subtract_maximum or 1 / _SAFE_TOTAL < low <= high < _SAFE_TOTAL:
            return _Weights(near, far[0] if far else None, total)
        return self.weights(q, k, band, subtract_maximum=True)

    def new_tiles(self, parts: int) -> Tensor:
        return torch.empty(parts, self.batch, self.heads, self.count, self.windows.size**2, HEAD_DIM, dtype=self.dtype)

    def to_map(self, tiles: Tensor) -> Tensor:
        """(parts, B, h, N, Q, d) -> (B, H * W, parts, h, d). Parts after the first are in the keys' order."""
        slots, queries, parts = self.layout.slots, self.windows.size**2, len(tiles)
        places = torch.stack([slots, *[slots + queries - 1 - 2 * (slots % queries)] * (parts - 1)], 1)
        start = torch.arange(tiles.shape[:3].numel()).view(tiles.shape[:3]).transpose(0, 1) * (self.count * queries)
        return _gather(tiles.view(-1, HEAD_DIM), start.contiguous()[:, None] + places[:, :, None])


def _logit_gradients(weights: list[Tensor], d_weights: list[Tensor], total: Tensor) -> list[Tensor]:
    """The softmax's backward pass, for undivided weights and gradients that are already divided by `total`."""
    products = [d.mul_(w) for w, d in zip(weights, d_weights, strict=True)]
    mean = torch.stack([product.sum(-1, keepdim=True) for product in products]).sum(0).div_(total)
    return [p.addcmul_(w, mean.expand_as(w).contiguous(), value=-1) for w, p in zip(weights, products, strict=True)]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, windows: Windows, training: bool, qkv: Tensor, *context: Tensor | None) -> Tensor:
        bands = _Bands(windows, qkv.chunk(3, -1)[0], *context)
        out, kept = bands.new_tiles(1), [qkv] if windows.halo else []
        for band in bands:
            q, k, v = bands.read(qkv, band)
            if training and not windows.halo:  # no larger than `qkv`, and already gathered
                kept += q, k, v
            near, far, total = bands.weights(q, k, band)
            mixed = near @ v
            if far is not None and bands.pooled is not None:
                _add_product(mixed, far, bands.pooled.values[band[0]], 2, 1, 1)
            torch.div(mixed, total, out=out[0, band[0], :, band[1]])
        ctx.windows = windows
        ctx.save_for_backward(*context, *kept)
        return bands.to_map(out).view(*qkv.shape[:3], bands.heads * HEAD_DIM)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, overlapping = ctx.saved_tensors, ctx.windows.halo > 0
        context, kept = saved[:4], saved[4:]
        bands, shape = _Bands(ctx.windows, grad, *context), (*grad.shape[:3], 3 * grad.shape[3])
        grad_rows = grad.contiguous().view(-1, HEAD_DIM)
        d_qkv = grad.new_zeros(shape).view(-1, HEAD_DIM) if overlapping else bands.new_tiles(3)
        sum_dtype = torch.promote_types(grad.dtype, torch.float32)
        sums: list[Any] = [None if x is None else torch.zeros(x.shape, dtype=sum_dtype) for x in context]
        d_table, d_keys, d_values, d_bias = sums
        for number, band in enumerate(bands):
            q, k, v = bands.read(kept[0], band) if overlapping else kept[3 * number : 3 * number + 3]
            near, far, total = bands.weights(q, k, band)
            d_out = _gather(grad_rows, bands.index(bands.layout.queries, band, parts=1))
            d_out *= bands.layout.real[band[1], :, None] / total
            # These are gradients of the products before their scaling, so the biases' are divided by SCALE.
            weights, values = [near], [v]
            if far is not None and bands.pooled is not None:
                weights, values = [near, far], [v, bands.pooled.values[band[0]]]
            d_near, *d_far = _logit_gradients(weights, [_scaled_product(d_out, each.mT) for each in values], total)
            targets = [None] * 3 if overlapping else d_qkv[:, band[0], :, band[1]]
            factors = (d_near, k), (d_near.mT, q), (near.mT, d_out)
            d_q, d_k, d_v = (torch.matmul(*pair, out=out) for pair, out in zip(factors, targets, strict=True))
            if far is not None and bands.pooled is not None:
                d_q += (d_far[0].flatten(2, 3) @ bands.pooled.keys[band[0]]).view(d_q.shape)
                d_keys[band[0]] += d_far[0].flatten(2, 3).mT @ q.flatten(2, 3)
                d_values[band[0]] += far.flatten(2, 3).mT @ d_out.flatten(2, 3)
                target = _cut(d_bias, band)
                target.add_(d_far[0].sum(3).sum_to_size(target.shape), alpha=1 / SCALE)
            if d_table is not None:
                target = _cut(d_table, band)
                d_logits = d_near.sum_to_size(*target.shape[:3], *d_near.shape[3:])
                target.add_(_fold_table(d_logits, ctx.windows), alpha=1 / SCALE)
            if overlapping:
                queries, keys = bands.index(bands.layout.queries, band), bands.index(bands.keys, band)
                for part, (index, rows) in enumerate([(queries, d_q), (keys, d_k), (keys, d_v)]):
                    d_qkv[part * bands.heads :].index_add_(0, index.flatten(), rows.view(-1, HEAD_DIM))
        return None, None, (d_qkv if overlapping else bands.to_map(d_qkv)).view(shape), *sums


def attend_cpu(qkv: Tensor, windows: Windows, table: Tensor | None, pooled: Pooled | None) -> Tensor:
    dtype = torch.float32 if qkv.dtype == torch.float16 else qkv.dtype  # half-precision logits overflow
    shared = (*(x.to(dtype).contiguous() for x in pooled[:2]), pooled.bias) if pooled else [None] * 3
    with torch.autocast("cpu", enabled=False):
        out = _Attention.apply(windows, torch.is_grad_enabled(), qkv.to(dtype).contiguous(), table, *shared)
    return out.to(qkv.dtype)
