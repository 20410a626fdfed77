"""The MLP. On a CPU it works through bands of tokens, so that the four-times-wide hidden layer stays in cache."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from transom.ops.dispatch import BAND, compute_dtype, is_eager
from transom.ops.linear import is_stock, matmul, normaliser, operands, weight_gradient


def _bands(x: Tensor) -> tuple[Tensor, ...]:
    rows = x.flatten(0, -2)
    return rows.chunk(max(1, -(-2 * x.numel() // BAND)) if x.device.type == "cpu" else 1)


def _joined(bands: list[Tensor], like: Tensor) -> Tensor:
    return (torch.cat(bands) if len(bands) > 1 else bands[0]).view(like.shape)


class _Mlp(torch.autograd.Function):
    """It keeps the first layer's output only. Its input and the GELU's output are made again."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, remake: Any, *sources: Tensor
    ) -> Tensor:
        hidden, outs = [], []
        for band in _bands(x):
            hidden.append(matmul(band, w1, b1))
            outs.append(matmul(F.gelu(hidden[-1]), w2, b2))
        ctx.remake, ctx.count = remake, len(hidden)
        ctx.save_for_backward(w1, w2, *hidden, *sources)
        return _joined(outs, x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        w1, w2, *rest = ctx.saved_tensors
        hiddens, sources = rest[: ctx.count], rest[ctx.count :]
        d_x: list[Tensor] = []
        totals: list[Any] = [None] * 4
        for x, hidden, d_out in zip(
            _bands(ctx.remake(*sources).to(grad.dtype)), hiddens, _bands(grad.contiguous()), strict=True
        ):
            d_hidden = matmul(d_out, w2.T)
            torch.ops.aten.gelu_backward.grad_input(d_hidden, hidden, grad_input=d_hidden)
            d_x.append(matmul(d_hidden, w1.T))
            if any(ctx.needs_input_grad[1:5]):
                parts = (
                    weight_gradient(d_hidden, x),
                    d_hidden.sum(0),
                    weight_gradient(d_out, F.gelu(hidden)),
                    d_out.sum(0),
                )
                wide = torch.promote_types(grad.dtype, torch.float32)
                totals = [
                    part if total is None else total.to(wide).add_(part)
                    for total, part in zip(totals, parts, strict=True)
                ]
        return _joined(d_x, grad), *totals, None, *(None for _ in sources)


def mlp(x: Tensor, norm: nn.LayerNorm, fc1: nn.Linear, fc2: nn.Linear) -> Tensor:
    """fc2(gelu(fc1(norm(x)))), for x (..., C) and layers with biases."""
    if not (is_eager() and is_stock(fc1, nn.Linear) and is_stock(fc2, nn.Linear) and is_stock(norm, nn.LayerNorm)):
        return fc2(F.gelu(fc1(norm(x))))
    dtype = compute_dtype(x)
    first, second = operands(fc1, dtype), operands(fc2, dtype)
    if torch.is_grad_enabled():
        make, sources = normaliser(norm), (x, norm.weight, norm.bias)
        return _Mlp.apply(make(*sources).to(dtype), *first, *second, make, *sources)
    return _joined([matmul(matmul(norm(band).to(dtype), *first, gelu=True), *second) for band in _bands(x)], x)
