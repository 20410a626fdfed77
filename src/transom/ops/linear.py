"""Linear layers: through oneDNN on AVX-512, and without keeping what is cheap to make again.

No packed copy of a weight is cached. Writes through `.data` leave no trace, so such a cache can go stale unseen.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from transom.ops.dispatch import compute_dtype, is_eager, is_hooked, multiplies_with_onednn


def is_stock(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether reading the module's weights equals calling it: no adapter, quantiser or hook is attached."""
    return type(module) is kind and not is_hooked(module) and type(module.weight) in (nn.Parameter, Tensor)


def matmul(x: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    """x (..., i) times `weight` (o, i) transposed, outside autograd."""
    if multiplies_with_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "gelu" if gelu else "none", [], "none")
    out = F.linear(x, weight, bias)
    return torch.ops.aten.gelu_(out) if gelu else out


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    if x.dtype != torch.float32 or not multiplies_with_onednn(x):
        return grad.T @ x
    # oneDNN copies its first operand to transpose it, so that one is the narrower.
    return matmul(grad.T, x.T) if grad.shape[1] <= x.shape[1] else matmul(x.T, grad.T).T.contiguous()


class _Linear(torch.autograd.Function):
    """A linear layer that keeps `sources` in place of its input, which is `remake(*sources)`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, remake: Callable[..., Tensor], *sources: Tensor
    ) -> Tensor:
        ctx.remake = remake
        ctx.save_for_backward(weight, *sources)
        return matmul(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, *sources = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        rows = grad.flatten(0, -2).contiguous()
        d_x = matmul(rows, weight.T).view(*grad.shape[:-1], -1) if needs_x else None
        d_weight = weight_gradient(rows, ctx.remake(*sources).to(rows.dtype).flatten(0, -2)) if needs_weight else None
        return d_x, d_weight, rows.sum(0) if needs_bias else None, None, *(None for _ in sources)


def operands(layer: nn.Linear, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    return layer.weight.to(dtype), None if layer.bias is None else layer.bias.to(dtype)


def _project(layer: nn.Linear, make: Callable[..., Tensor], *sources: Tensor) -> Tensor:
    x = make(*sources)
    dtype = compute_dtype(x)
    return _Linear.apply(x.to(dtype), *operands(layer, dtype), make, *sources)


def linear(x: Tensor, layer: nn.Linear) -> Tensor:
    """layer(x)."""
    if not (is_eager() and is_stock(layer, nn.Linear)):
        return layer(x)
    return _project(layer, lambda kept: kept, x)


def normaliser(norm: nn.LayerNorm) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """`norm` as a function of its input, weight and bias."""

    def normalise(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        # Autocast is off when the backward pass calls this, and only the CPU mixes dtypes without it.
        x = x if x.device.type == "cpu" else x.to(weight.dtype)
        return F.layer_norm(x, norm.normalized_shape, weight, bias, norm.eps)

    return normalise


def norm_linear(x: Tensor, norm: nn.LayerNorm, layer: nn.Linear) -> Tensor:
    """layer(norm(x))."""
    if not (is_eager() and is_stock(layer, nn.Linear) and is_stock(norm, nn.LayerNorm)):
        return layer(norm(x))
    return _project(layer, normaliser(norm), x, norm.weight, norm.bias)
