"""Window attention, by whichever kernel suits the device."""

import torch.nn.functional as F
from torch import Tensor

from transom.ops.attention_cpu import attend_cpu
from transom.ops.attention_reference import HEAD_DIM, Pooled, attend_reference, attend_sdpa
from transom.ops.dispatch import is_eager, uses_triton, wants_reference
from transom.ops.windows import Windows

_LARGEST_FUSED_WINDOW = 8  # a program holds all of a window's queries


def attend_tiles(q: Tensor, k: Tensor, v: Tensor, allowed: Tensor | None) -> Tensor:
    """Attention with no bias on `split_tiles`' tiles, which PyTorch's fused kernel reads and writes without a copy.

    `allowed` (N, 1, K) is false for padding.
    """
    queries, keys, values = (
        x.flatten(3, 4).flatten(0, 2).unflatten(2, (-1, HEAD_DIM)).transpose(1, 2) for x in (q, k, v)
    )
    mask = None if allowed is None else allowed.repeat(len(q), 1, 1)[:, None]
    return F.scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2).reshape(q.shape)


def attend(qkv: Tensor, windows: Windows, table: Tensor | None = None, pooled: Pooled | None = None) -> Tensor:
    """Attend within windows: `qkv` (B, H, W, 3C) -> (B, H, W, C).

    `table` (B or 1, h, N or 1, S, S) is added to the logits, by the offset of query minus key.
    """
    if wants_reference():
        return attend_reference(qkv, windows, table, pooled)
    if qkv.device.type == "cpu":
        return (attend_cpu if is_eager() else attend_reference)(qkv, windows, table, pooled)
    if uses_triton(qkv) and windows.size <= _LARGEST_FUSED_WINDOW:
        from transom.ops.attention_triton import attend_triton  # Triton ships only with CUDA builds

        return attend_triton(qkv, windows, table, pooled)
    return attend_sdpa(qkv, windows, table, pooled)
