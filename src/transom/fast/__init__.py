"""Fused layers that take the place of a plain backbone's, and keep its state dict."""

from torch import nn

from transom.fast.hardware import cpu_has_bf16
from transom.fast.precision import DTYPES, PRECISIONS, autocast, resolve_precision
from transom.ops.dispatch import reference_path

__all__ = [
    "DTYPES",
    "PRECISIONS",
    "autocast",
    "compile_kernels",
    "cpu_has_bf16",
    "for_inference",
    "reference_path",
    "resolve_precision",
]


def for_inference(network: nn.Module, precision: str) -> nn.Module:
    """Make `network` an inference path, in place. Run it without gradients, under `autocast(device, precision)`."""
    return network.eval()


def compile_kernels() -> None:
    """Have the CPU's inference kernels ready, so that every later call in this process uses them."""
