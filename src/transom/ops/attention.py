"""Window attention, by whichever kernel suits the device."""

from torch import Tensor

from transom.ops.attention_cpu import attend_cpu
from transom.ops.attention_reference import Pooled, attend_reference, attend_sdpa
from transom.ops.dispatch import is_eager, uses_triton, wants_reference
from transom.ops.windows import Windows

_LARGEST_FUSED_WINDOW = 8  # a program holds all of a window's queries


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
