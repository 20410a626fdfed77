"""What inference costs, in the time that an AVX2 core takes for one multiply-accumulate of a large product in fp32.

It is a fixed rule for each kind of CPU and not a timing, so that a command always gives the same model there.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from transom.backbones.layers import Mlp
from transom.backbones.pyramid import Pyramid
from transom.engine.shrink.cut.branches import Branch
from transom.engine.shrink.cut.heads import head_layers
from transom.fast import hardware
from transom.tasks.pixels import Shape

_NUMBER = 25  # to write one and to read it again, with a norm or an activation
_HEAD_NUMBER = 120  # likewise between a head's layers, which are not fused
_WEIGHT = 14  # to fetch one from memory
_BRANCH, _BLOCK = 8e6, 9e6  # Python's share of a call
_CALL = 3.5e8  # the rest of that, with a detector's suppression
_KEY = 3  # for each channel of a query
_PIXEL = 1500  # to decode, resize and normalise it


def _multiplying() -> float:
    """The cost of a product in this CPU's default precision. Wider vectors speed it up more than they do the rest."""
    return 0.3 if hardware.cpu_has_bf16() else 0.6 if hardware.cpu_has_avx512() else 1


class Costs:
    """Of one image at the working `shape`, in a batch of so many."""

    def __init__(self, shape: Shape, batch: int) -> None:
        self.shape, self.batch = shape, batch

    def _tokens(self, stage: int) -> int:
        return -(-self.shape[0] // (4 << stage)) * -(-self.shape[1] // (4 << stage))

    def _product(self, stage: int, inputs: int, outputs: int) -> float:
        weights = _multiplying() * inputs * outputs
        return self._tokens(stage) * (weights + _NUMBER * outputs) + _WEIGHT * weights / self.batch

    def branch(self, stage: int, branch: Branch, width: int) -> float:
        """If it were cut to this `width`."""
        if not width:
            return 0
        channels, tokens = branch.last.out_features, self._tokens(stage)
        cost = _BRANCH / self.batch + tokens * channels * _NUMBER + self._product(stage, width, channels)
        if isinstance(branch.body, Mlp):
            return cost + self._product(stage, channels, width)
        keys = min(tokens, branch.body.windows.span**2) + _pooled_keys(branch.body, stage, self.shape)
        cost += _BRANCH / self.batch
        return cost + self._product(stage, channels, 3 * width) + tokens * width * (_KEY * keys + _NUMBER)

    def merge(self, stage: int, merge: Any, channels: int, rank: int) -> float:
        """Of the one that starts `stage`, if it were cut to this `rank`."""
        inputs = merge.reduction.weight[0].numel()
        cost = self._product(stage, inputs, rank) + _NUMBER * inputs * self._tokens(stage)
        return cost + (self._product(stage, rank, channels) if rank < channels else 0)

    def rest(self, backbone: Pyramid) -> float:
        """All but the branches, the merges and the head."""
        cost = _CALL / self.batch + _PIXEL * self.shape[0] * self.shape[1] + self._product(0, 48, backbone.widths[0])
        stages: Any = enumerate(zip(backbone.layers, backbone.widths, strict=True))
        for stage, (layer, channels) in stages:
            for block in layer.blocks:
                taps = block.conv.weight[0].numel() + _NUMBER if hasattr(block, "conv") else 0
                cost += _BLOCK / self.batch + self._tokens(stage) * channels * (_NUMBER + 1.5 * taps)
        return cost


def _pooled_keys(attention: Any, stage: int, shape: Shape) -> int:
    if not getattr(attention, "pool", None):
        return 0
    like = attention.proj.weight.new_empty(1, *(-(-side // (4 << stage)) for side in shape), 0)
    return len(attention.pool.cells(like).mask)


@contextmanager
def head_cost(network: nn.Module) -> Iterator[list[float]]:
    """Yield a list that gains the cost of each call of one of the head's layers."""
    costs: list[float] = []

    def count(layer: Any, _: Any, output: Tensor) -> None:
        costs.append(output.numel() * (_multiplying() * layer.weight[0].numel() + _HEAD_NUMBER))

    with ExitStack() as hooks:
        for layer in head_layers(network).values():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(count))
        yield costs
