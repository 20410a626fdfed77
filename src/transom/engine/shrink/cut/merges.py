"""Merges of lower rank: the directions of their output that matter most, and the layers that keep only those."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from transom.backbones.pyramid import Pyramid


class Narrowing(NamedTuple):
    """One way to cut a merge: its output y becomes mean + (y - mean) @ down @ up."""

    down: Tensor  # (C, rank)
    up: Tensor  # (rank, C)
    mean: Tensor  # (C,)
    error: float  # the divergence that it causes in an image

    @property
    def rank(self) -> int:
        return len(self.up)


def merges_of(backbone: Pyramid) -> list[Any]:
    return [stage.downsample for stage in list(backbone.layers)[1:]]


def rank_of(merge: Any) -> int:
    return len(merge.reduction.weight)


def merge_weights(merge: Any, channels: int, rank: int) -> int:
    """If it had this `rank`, and gave so many `channels`."""
    return rank * (merge.reduction.weight[0].numel() + (channels if rank < channels else 0))


def narrowings(rows: Tensor, metric: Tensor, tested: Tensor, slopes: Tensor, ranks: list[int]) -> list[Narrowing]:
    """By the principal components of the outputs `rows` (n, C), where an error e counts as |e @ `metric`|².

    `tested` (m, H, W, C) are the outputs for other views, and `slopes` their gradients.
    """
    mean = rows.mean(0)
    weighted = (rows - mean) @ metric
    directions = torch.linalg.eigh(weighted.T @ weighted).eigenvectors.flip(1)
    down = metric @ directions
    up = torch.linalg.inv(down)
    views = zip(tested, slopes, strict=True)
    effects = torch.stack([((y - mean) @ down * (slope.float() @ up.T)).sum((0, 1)) for y, slope in views])
    errors = torch.stack([effects[:, rank:].sum(1).square().mean() / 2 for rank in ranks]).cummax(0).values
    found = []
    for rank, error in zip(ranks, errors.tolist(), strict=True):
        # Components differ far too much in size for int8, so each channel is a random mixture of them.
        mixing = torch.linalg.qr(torch.randn(rank, rank, generator=torch.Generator().manual_seed(0))).Q
        mixing *= (len(mean) ** 0.5 / down[:, :rank].norm()).clamp(max=1)
        found.append(Narrowing(down[:, :rank] @ mixing, torch.linalg.solve(mixing, up[:rank]), mean, error))
    return found


@torch.no_grad()
def copy_narrowed(old: Any, new: Any, narrowing: Narrowing) -> None:
    if rank_of(new) == rank_of(old):
        new.load_state_dict(old.state_dict())
        return
    down, up, mean = (each.to(old.reduction.weight.device) for each in narrowing[:3])
    inner, offset = down.T, torch.zeros_like(mean)
    if isinstance(old.expansion, nn.Linear):
        inner, offset = down.T @ old.expansion.weight, old.expansion.bias
    new.norm.load_state_dict(old.norm.state_dict())
    new.reduction.weight.copy_(torch.tensordot(inner, old.reduction.weight, 1))
    if new.reduction.bias is not None:
        new.reduction.bias.copy_(inner @ old.reduction.bias)
    new.expansion.weight.copy_(up.T)
    new.expansion.bias.copy_(mean + (offset - mean) @ down @ up)
