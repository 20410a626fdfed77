"""Grad-CAM (Selvaraju et al., 2017): a map's channels, weighed by a score's gradient."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@contextmanager
def recorded_outputs(module: nn.Module) -> Iterator[list[Any]]:
    """Record what `module` gives, and take gradients only from there on: the backbone keeps its inference path."""
    outputs: list[Any] = []

    def start_graph(_: nn.Module, __: Any, output: Tensor | list[Tensor]) -> None:
        torch.set_grad_enabled(True)
        for each in output if isinstance(output, list) else [output]:
            each.requires_grad_()
        outputs.append(output)

    with torch.no_grad(), module.register_forward_hook(start_graph):
        yield outputs


def pooled_heat(score: Tensor, features: Tensor) -> Tensor:
    """(1, H, W, C) -> (H, W). One weight for each channel suits a score that speaks of the whole image."""
    (slope,) = torch.autograd.grad(score, features)
    return (features[0].detach() * slope[0].mean((0, 1))).sum(2).relu()


def local_heat(score: Tensor, levels: Sequence[Tensor]) -> Tensor:
    """Levels (1, C, H, W), each at twice the last one's stride -> a map at the first one's size.

    An object's score comes from a few cells of one level, so each cell keeps its own weights.
    """
    slopes = torch.autograd.grad(score, list(levels), materialize_grads=True)
    rows, columns = levels[0].shape[2:]
    heat = levels[0].new_zeros(rows, columns)
    for index, (level, slope) in enumerate(zip(levels, slopes, strict=True)):
        centred = level.detach() - level.detach().mean((2, 3), keepdim=True)  # a constant is evidence of no place
        own = (centred * slope).sum(1, keepdim=True)
        if index:  # fill the gaps between RoIAlign's samples, but keep the smallest objects sharp
            own = F.avg_pool2d(own, 3, 1, 1)
        own = own.relu() / 4**index  # it is spread over that many more cells
        heat += F.interpolate(own, scale_factor=2**index, mode="bilinear")[0, 0, :rows, :columns]
    return heat
