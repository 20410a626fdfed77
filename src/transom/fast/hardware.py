"""What this CPU is fast at. These are fixed rules, never timings, so that a resumed run picks the same kernels."""

from functools import cache

import torch


def _cpu_has(check: str) -> bool:
    """PyTorch's checks of instruction sets are private, so one that is gone counts as a no."""
    return bool(getattr(torch.cpu, check, bool)())


def has_operator(library: str, name: str) -> bool:
    return hasattr(getattr(torch.ops, library), name)


@cache
def cpu_has_onednn() -> bool:
    vectors = torch.backends.cpu.get_cpu_capability()
    return vectors in ("AVX2", "AVX512") and has_operator("mkldnn", "_linear_pointwise")


@cache
def cpu_has_avx512() -> bool:
    return cpu_has_onednn() and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def cpu_has_bf16() -> bool:
    return cpu_has_avx512() and _cpu_has("_is_avx512_bf16_supported")


@cache
def cpu_has_int8() -> bool:
    return cpu_has_onednn() and has_operator("onednn", "qlinear_prepack")


@cache
def cpu_has_vnni() -> bool:
    return cpu_has_avx512() and _cpu_has("_is_vnni_supported")
