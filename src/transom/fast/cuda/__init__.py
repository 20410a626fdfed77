"""Window attention for GPUs."""

import os

import torch
from torch import Tensor

from transom.fast.cuda.sdpa import attend_sdpa
from transom.ops.attention import Pooled
from transom.ops.tracing import is_eager
from transom.ops.windows import Windows

_LARGEST_TRITON_WINDOW = 8  # a program holds all of a window's queries


def uses_triton(x: Tensor) -> bool:
    """The Triton kernel is opt-in until its tests have passed on a real GPU."""
    return is_eager(x) and x.is_cuda and x.dtype != torch.float64 and os.environ.get("TRANSOM_TRITON") == "1"


def attend_gpu(qkv: Tensor, windows: Windows, table: Tensor | None, pooled: Pooled | None) -> Tensor:
    if uses_triton(qkv) and windows.size <= _LARGEST_TRITON_WINDOW:
        from transom.fast.cuda.triton_attention import attend_triton  # Triton ships only with CUDA builds

        return attend_triton(qkv, windows, table, pooled)
    return attend_sdpa(qkv, windows, table, pooled)
