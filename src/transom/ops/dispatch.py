"""The fixed rules that choose a kernel. Nothing is timed, so a resumed run picks the same ones."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

_reference_only = False

_VECTORS = torch.backends.cpu.get_cpu_capability()
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and _VECTORS in ("AVX2", "AVX512")
CPU_HAS_BF16: bool = (
    _HAS_ONEDNN and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
)

# Elements in a band of work: small enough to stay in cache, and for the allocator to reuse its memory.
BAND = 1 << 21


@contextmanager
def reference_path() -> Iterator[None]:
    """Run plain PyTorch operators only: for counting FLOPs, second derivatives and checking the fast paths."""
    global _reference_only
    before, _reference_only = _reference_only, True
    try:
        yield
    finally:
        _reference_only = before


def wants_reference() -> bool:
    return _reference_only or torch.compiler.is_exporting() or torch.jit.is_tracing()


def is_eager() -> bool:
    """Whether hand-fused paths and branches on sizes are allowed: no graph or transform is looking on."""
    return not (wants_reference() or torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active())


def is_hooked(module: nn.Module) -> bool:
    return any((module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks))


def compute_dtype(x: Tensor) -> torch.dtype:
    """The dtype in which a matrix product of `x` runs, autocast considered."""
    kind = x.device.type
    autocast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if autocast and x.dtype != torch.float64 else x.dtype


def uses_onednn(x: Tensor) -> bool:
    suits = x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and CPU_HAS_BF16)
    return _HAS_ONEDNN and x.device.type == "cpu" and suits and x.numel() > 0


def multiplies_with_onednn(x: Tensor) -> bool:
    """The default BLAS leaves AVX-512 idle on AMD CPUs, and beats oneDNN where there is only AVX2."""
    return _VECTORS == "AVX512" and uses_onednn(x)


def attends_on_tiles(x: Tensor) -> bool:
    """Whether windows with no bias go to PyTorch's fused CPU kernel."""
    return is_eager() and x.device.type == "cpu" and compute_dtype(x) == torch.float32 and x.numel() > 0


def uses_triton(x: Tensor) -> bool:
    """The fused kernel is opt-in until its tests have passed on a real GPU."""
    return is_eager() and x.is_cuda and x.dtype != torch.float64 and os.environ.get("TRANSOM_TRITON") == "1"
