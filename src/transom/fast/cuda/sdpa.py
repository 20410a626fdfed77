"""Window attention through `scaled_dot_product_attention`, for any device but the CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor

from transom.ops.attention import Pooled, attention_backends, join_windows, plain_bias, split_windows
from transom.ops.windows import Windows

GRID_LIMIT = 65_535  # CUDA's, on the axis to which the fused kernels give the heads


def attend_sdpa(qkv: Tensor, windows: Windows, table: Tensor | None, pooled: Pooled | None) -> Tensor:
    """With no bias and no padding there is no mask, which lets flash attention run."""
    q, k, v = split_windows(qkv, windows)
    _, heads, count, queries, _ = q.shape
    bias = plain_bias(qkv, windows, table)
    if pooled is not None:
        near = q.new_zeros(1, 1, 1, 1, k.shape[3]) if bias is None else bias
        shape = (max(len(near), len(pooled.bias)), heads, count, queries, -1)
        bias = torch.cat([part.to(q.dtype).expand(shape) for part in (near, pooled.bias[:, :, :, None])], -1)
        k = torch.cat([k, pooled.keys[:, :, None].expand(-1, -1, count, -1, -1)], 3)
        v = torch.cat([v, pooled.values[:, :, None].expand(-1, -1, count, -1, -1)], 3)
    operands = [q, k, v] if bias is None else [q, k, v, bias.to(q.dtype).expand(-1, heads, count, queries, -1)]
    pieces = zip(*(x.flatten(1, 2).split(GRID_LIMIT, 1) for x in operands), strict=True)
    with attention_backends(qkv):
        outs = [F.scaled_dot_product_attention(*piece) for piece in pieces]
    out = torch.cat(outs, 1) if len(outs) > 1 else outs[0]
    return join_windows(out.unflatten(1, (heads, count)), qkv, windows)
