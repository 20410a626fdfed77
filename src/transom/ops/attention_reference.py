"""Window attention written plainly, and its form for `scaled_dot_product_attention`."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from transom.ops.windows import Windows, offset_index, packed, window_layout

HEAD_DIM = 32
SCALE = HEAD_DIM**-0.5


class Pooled(NamedTuple):
    """Keys and values that all windows share."""

    keys: Tensor  # (B, h, P, d)
    values: Tensor  # (B, h, P, d)
    bias: Tensor  # (B or 1, h or 1, N or 1, P), minus infinity for a masked cell


def _gather_heads(x: Tensor, tokens: Tensor) -> Tensor:
    """(B, H, W, C) at `tokens` (N, K) -> (B, h, N, K, d). The gather splits the heads, as ONNX transposes slowly."""
    heads = x.shape[3] // HEAD_DIM
    index = tokens * heads + torch.arange(heads, device=x.device)[:, None, None]
    rows = packed(x).unflatten(3, (heads, HEAD_DIM)).flatten(1, 3)
    return rows.index_select(1, index.flatten()).unflatten(1, index.shape)


def _windowed(qkv: Tensor, windows: Windows) -> tuple[Tensor, Tensor, Tensor]:
    """Queries (B, h, N, Q, d), and keys and values (B, h, N, K, d)."""
    layout, (q, k, v) = window_layout(qkv, windows), qkv.chunk(3, -1)
    return _gather_heads(q, layout.queries), _gather_heads(k, layout.keys), _gather_heads(v, layout.keys)


def _to_map(out: Tensor, like: Tensor, windows: Windows) -> Tensor:
    """(B, h, N, Q, d) -> (B, H, W, C), at the size of the map `like`."""
    _, heads, count, queries, _ = out.shape
    index = window_layout(like, windows).slots[:, None] + torch.arange(heads, device=out.device) * (count * queries)
    rows = packed(out).flatten(1, 3).index_select(1, index.flatten())
    return rows.unflatten(1, (*like.shape[1:3], heads)).flatten(3)


def _plain_bias(qkv: Tensor, windows: Windows, table: Tensor | None) -> Tensor:
    """Mask plus position bias, which broadcasts to (B, h, N, Q, K)."""
    bias = torch.where(window_layout(qkv, windows).allowed, 0.0, -torch.inf)[None, None]
    if table is None:
        return bias
    index = offset_index(qkv, windows)
    return bias + table.flatten(3).index_select(3, index.flatten()).unflatten(3, index.shape)


def _weights(q: Tensor, k: Tensor, bias: Tensor, pooled: Pooled | None) -> Tensor:
    dtype = torch.promote_types(q.dtype, torch.float32)  # half-precision logits overflow
    with torch.autocast(q.device.type, enabled=False):
        q = q.to(dtype) * SCALE
        logits = q @ k.to(dtype).mT + bias
        if pooled is not None:
            far = (q.flatten(2, 3) @ pooled.keys.to(dtype).mT).unflatten(2, q.shape[2:4])
            logits = torch.cat([logits, far + pooled.bias[:, :, :, None]], -1)
        return logits.softmax(-1)


def attention_weights(qkv: Tensor, windows: Windows, table: Tensor | None, pooled: Pooled | None) -> Tensor:
    """The softmax of each query over its keys: (B, h, N, Q, K + P)."""
    q, k, _ = _windowed(qkv, windows)
    return _weights(q, k, _plain_bias(qkv, windows, table), pooled)


def attend_reference(qkv: Tensor, windows: Windows, table: Tensor | None, pooled: Pooled | None) -> Tensor:
    q, k, v = _windowed(qkv, windows)
    weights = _weights(q, k, _plain_bias(qkv, windows, table), pooled).to(v.dtype)
    if pooled is None:
        out = weights @ v
    else:
        near, far = weights[..., : windows.span**2], weights[..., windows.span**2 :]
        out = near @ v + (far.flatten(2, 3) @ pooled.values).unflatten(2, q.shape[2:4])
    return _to_map(out, qkv, windows)


def attend_sdpa(qkv: Tensor, windows: Windows, table: Tensor | None, pooled: Pooled | None) -> Tensor:
    q, k, v = _windowed(qkv, windows)
    _, heads, count, queries, _ = q.shape
    bias = _plain_bias(qkv, windows, table).to(q.dtype).expand(-1, heads, count, queries, -1)
    if pooled is not None:
        k = torch.cat([k, pooled.keys[:, :, None].expand(-1, -1, count, -1, -1)], 3)
        v = torch.cat([v, pooled.values[:, :, None].expand(-1, -1, count, -1, -1)], 3)
        shape = (max(len(bias), len(pooled.bias)), heads, count, queries, -1)
        bias = torch.cat([bias.expand(shape), pooled.bias.to(q.dtype)[:, :, :, None].expand(shape)], -1)
    out = F.scaled_dot_product_attention(q.flatten(1, 2), k.flatten(1, 2), v.flatten(1, 2), bias.flatten(1, 2))
    return _to_map(out.unflatten(1, (heads, count)), qkv, windows)
