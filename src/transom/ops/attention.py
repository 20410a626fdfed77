"""Window attention, written plainly."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from transom.ops.tracing import leaf, packed, without_autocast
from transom.ops.windows import Windows, expand_table, window_layout

HEAD_DIM = 32
SCALE = HEAD_DIM**-0.5


class Pooled(NamedTuple):
    """Keys and values that all windows share."""

    keys: Tensor  # (B, h, P, d)
    values: Tensor  # (B, h, P, d)
    bias: Tensor  # (B or 1, h or 1, N or 1, P), minus infinity for a masked cell


def attention_backends(x: Tensor) -> AbstractContextManager[Any]:
    """Keep `scaled_dot_product_attention` from cuDNN, which takes about half a second to plan for each new shape."""
    if not x.is_cuda:
        return nullcontext()
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def split_windows(qkv: Tensor, windows: Windows) -> list[Tensor]:
    """Queries (B, h, N, Q, d), and keys and values (B, h, N, K, d). Each is one gather, as ONNX transposes slowly."""
    layout, heads = window_layout(qkv, windows), qkv.shape[3] // (3 * HEAD_DIM)
    rows = packed(qkv).unflatten(3, (3 * heads, HEAD_DIM)).flatten(1, 3)
    head = torch.arange(heads, device=qkv.device)[:, None, None]
    parts = enumerate((layout.queries, layout.keys, layout.keys))
    indices = (tokens * (3 * heads) + (head + part * heads) for part, tokens in parts)
    return [rows.index_select(1, index.flatten()).unflatten(1, index.shape) for index in indices]


def join_windows(out: Tensor, like: Tensor, windows: Windows) -> Tensor:
    """(B, h, N, Q, d) -> (B, H, W, C), at the size of the map `like`."""
    _, heads, count, queries, _ = out.shape
    index = window_layout(like, windows).slots[:, None] + torch.arange(heads, device=out.device) * (count * queries)
    rows = packed(out).flatten(1, 3).index_select(1, index.flatten())
    return rows.unflatten(1, (*like.shape[1:3], heads)).flatten(3)


def plain_bias(qkv: Tensor, windows: Windows, table: Tensor | None) -> Tensor | None:
    """Position bias plus mask, which broadcasts to (B, h, N, Q, K), or `None` where there is neither."""
    bias = None if table is None else expand_table(table, windows)
    if windows.tile_exactly(*qkv.shape[1:3]):
        return bias
    mask = torch.where(window_layout(qkv, windows).allowed, 0.0, -torch.inf)[None, None]
    return mask if bias is None else bias + mask


def _weights(q: Tensor, k: Tensor, bias: Tensor | None, pooled: Pooled | None) -> Tensor:
    dtype = torch.promote_types(q.dtype, torch.float32)  # half-precision logits overflow
    with without_autocast(q):
        q = q.to(dtype) * SCALE
        logits = q @ k.to(dtype).mT
        if bias is not None:
            logits = logits + bias
        if pooled is not None:
            far = (q.flatten(2, 3) @ pooled.keys.to(dtype).mT).unflatten(2, q.shape[2:4])
            logits = torch.cat([logits, far + pooled.bias[:, :, :, None]], -1)
        return logits.softmax(-1)


def attention_weights(qkv: Tensor, windows: Windows, table: Tensor | None, pooled: Pooled | None) -> Tensor:
    """The softmax of each query over its keys: (B, h, N, Q, K + P)."""
    q, k, _ = split_windows(qkv, windows)
    return _weights(q, k, plain_bias(qkv, windows, table), pooled)


@leaf
def attend(qkv: Tensor, windows: Windows, table: Tensor | None, pooled: Pooled | None) -> Tensor:
    """Attend within windows: `qkv` (B, H, W, 3C) -> (B, H, W, C).

    `table` (B or 1, h, N or 1, S, S) is added to the logits, by the offset of query minus key.
    """
    q, k, v = split_windows(qkv, windows)
    weights = _weights(q, k, plain_bias(qkv, windows, table), pooled).to(v.dtype)
    if pooled is None:
        out = weights @ v
    else:
        near, far = weights[..., : windows.span**2], weights[..., windows.span**2 :]
        out = near @ v + (far.flatten(2, 3) @ pooled.values).unflatten(2, q.shape[2:4])
    return join_windows(out, qkv, windows)
