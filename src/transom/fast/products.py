"""Linear layers for training, on any device, that do not keep what is cheap to make again."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from transom.fast import hardware
from transom.fast.cpu.launch import Rows
from transom.fast.cpu.tokens import gelu_backward, gelu_into, new_rows
from transom.fast.dispatch import compute_dtype


def multiplies_with_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    """The default BLAS leaves AVX-512 idle on AMD CPUs, and beats oneDNN where there is only AVX2."""
    if device.type != "cpu":
        return False
    return hardware.cpu_has_bf16() if dtype == torch.bfloat16 else dtype == torch.float32 and hardware.cpu_has_avx512()


def matmul(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x (..., i) times `weight` (o, i) transposed, outside autograd."""
    if multiplies_with_onednn(x.device, x.dtype):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "none")
    return F.linear(x, weight, bias)


def _weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    if x.dtype != torch.float32 or not multiplies_with_onednn(x.device, x.dtype):
        return grad.T @ x
    # oneDNN copies its first operand to transpose it, so that one is the narrower.
    return matmul(grad.T, x.T) if grad.shape[1] <= x.shape[1] else matmul(x.T, grad.T).T.contiguous()


def _cast(x: Tensor | None, like: Tensor) -> Any:
    return None if x is None else x.to(like.dtype)


class _Linear(torch.autograd.Function):
    """It keeps `sources` in place of its input, which is `make(*sources)`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, make: Callable[..., Tensor], *sources: Tensor
    ) -> Tensor:
        ctx.make = make
        ctx.save_for_backward(weight, *sources)
        return matmul(x, _cast(weight, x), _cast(bias, x))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, *sources = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        rows = grad.flatten(0, -2).contiguous()
        d_weight = _weight_gradient(rows, _cast(ctx.make(*sources), rows).flatten(0, -2)) if needs_weight else None
        d_x = matmul(rows, _cast(weight, rows).T).view(*grad.shape[:-1], -1) if needs_x else None
        return d_x, d_weight, rows.sum(0) if needs_bias else None, None, *(None for _ in sources)


def linear_of(weight: Tensor, bias: Tensor | None, make: Callable[..., Tensor], *sources: Tensor) -> Tensor:
    """F.linear(make(*sources), weight, bias). The backward pass calls `make` again."""
    x = make(*sources)
    return _Linear.apply(x.to(compute_dtype(x)), weight, bias, make, *sources)


class GeluLinear(torch.autograd.Function):
    """F.linear(F.gelu(x), weight, bias) for tokens (n, i) on a CPU, where one kernel remakes GELU and its slope."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return matmul(gelu_into(new_rows(x.shape, x.dtype), Rows(x)).values, _cast(weight, x), _cast(bias, x))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad = ctx.saved_tensors, grad.contiguous()
        d_x = matmul(grad, _cast(weight, x).T).to(x.dtype)
        activated = gelu_backward(x, d_x)
        return d_x, _weight_gradient(grad, activated) if ctx.needs_input_grad[1] else None, grad.sum(0)
