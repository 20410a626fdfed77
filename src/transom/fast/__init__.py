"""Fused layers that take the place of a plain backbone's, and keep its state dict."""

from transom.fast.cpu.library import compile_kernels
from transom.fast.dispatch import has_hooks, reference_path
from transom.fast.hardware import cpu_has_bf16
from transom.fast.precision import DTYPES, PRECISIONS, autocast, resolve_precision
from transom.fast.swap import for_inference, fuse

__all__ = [
    "DTYPES",
    "PRECISIONS",
    "autocast",
    "compile_kernels",
    "cpu_has_bf16",
    "for_inference",
    "fuse",
    "has_hooks",
    "reference_path",
    "resolve_precision",
]
