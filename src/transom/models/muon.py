"""Muon (Jordan et al., 2024), for the thin factors of a patch and the convolutions of a dense head.

PyTorch's takes only matrices, and iterates on the whole of each in bf16: half of a graft's step on a CPU without bf16.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM, _ROUNDS, _QUINTIC = 0.9, 5, (3.4445, -4.775, 2.0315)
_ADAM_SIZE = 0.2  # the usual root mean square of Adam's update, which Muon's is given too


def orthogonalised(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values near 1. The Newton-Schulz rounds act on its small Gram matrix alone."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    gram, (a, b, c) = matrix @ matrix.T, _QUINTIC
    total = identity = torch.eye(len(gram), device=gram.device)
    for _ in range(_ROUNDS):
        factor = a * identity + b * gram + c * gram @ gram
        total, gram = factor @ total, factor @ gram @ factor
    return total @ matrix


class Muon(torch.optim.Optimizer):
    """A kernel (outputs, inputs, H, W) counts as a matrix with a row for each output."""

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                momentum = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                update = orthogonalised(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape_as(weight), alpha=group["lr"] * _ADAM_SIZE * max(update.shape) ** 0.5)


def hidden_kernels(network: nn.Module, backbone: nn.Module) -> list[nn.Parameter]:
    """The head's convolutions without a bias. Its outputs have one, and there each row's own size matters."""
    inner = set(backbone.modules())
    convolutions = (each for each in network.modules() if isinstance(each, nn.Conv2d) and each not in inner)
    return [each.get_parameter("weight") for each in convolutions if each.bias is None]
