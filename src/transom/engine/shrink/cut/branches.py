"""A pyramid as a row of steps, in which each attention and each MLP is a branch that adds to the stream."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from transom.backbones.layers import Mlp, Offset, WindowAttention
from transom.backbones.pyramid import Pyramid
from transom.backbones.win import WinBlock
from transom.engine.shrink.cut.regression import MOST_ROWS, some_rows
from transom.fast import autocast
from transom.ops.attention import HEAD_DIM

CHUNK = 8  # images at a time
Step = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Branch:
    norm: nn.Module
    body: Any  # an attention, an MLP or an offset
    precision: str = "fp32"  # of its products

    @property
    def last(self) -> nn.Linear:
        return self.body.fc2 if isinstance(self.body, Mlp) else self.body.proj

    @property
    def width(self) -> int:
        """The number of inputs of its last layer."""
        return 0 if isinstance(self.body, Offset) else self.last.in_features

    @property
    def group(self) -> int:
        """How many of those go together."""
        return HEAD_DIM if isinstance(self.body, WindowAttention) else 1

    def hidden(self, x: Tensor) -> Tensor:
        """(B, H, W, C) -> what the last layer reads (B, H, W, width)."""
        with autocast(x.device, self.precision):
            if isinstance(self.body, Mlp):
                return self.body.act(self.body.fc1(self.norm(x)))
            return self.body.mix(self.body.qkv(self.norm(x)))

    def output(self, hidden: Tensor) -> Tensor:
        with autocast(hidden.device, self.precision):
            return self.last(hidden)

    def __call__(self, x: Tensor) -> Tensor:
        return x + (self.output(self.hidden(x)) if self.width else self.body(x))


def steps_of(stage: Any, precision: str = "fp32") -> Iterator[Step]:
    """Those that follow its merge."""
    for block in stage.blocks:
        yield Branch(block.norm1, block.attn, precision)
        if isinstance(block, WinBlock):
            yield block.cross_windows
        yield Branch(block.norm2, block.mlp, precision)


def branches_of(backbone: Pyramid) -> list[Branch]:
    """Each block's attention, then its MLP."""
    return [step for stage in backbone.layers for step in steps_of(stage) if isinstance(step, Branch)]


def in_chunks(step: Step, x: Tensor) -> Tensor:
    return torch.cat([step(chunk) for chunk in x.split(CHUNK)])


def advance_in_place(step: Step, stream: Tensor) -> None:
    for chunk in stream.split(CHUNK):
        chunk.copy_(step(chunk))


def sampled(x: Tensor, number: int, images: int) -> Tensor:
    """A fit's rows (n, C) from `x` (B, H, W, C), which is the chunk of that `number` of so many `images`."""
    tokens = x.flatten(0, 2)
    return tokens[some_rows(len(tokens), -(-MOST_ROWS * len(x) // images), number).to(x.device)].float()


@torch.no_grad()
def copy_cut(old: Branch, new: Branch, kept: Tensor, weight: Tensor, bias: Tensor) -> None:
    """Give `new` the inputs `kept` (k,) of `old`'s last layer, with this `weight` (k, C) and `bias` (C,)."""
    if not new.width:
        new.body.bias.copy_(bias)
        return
    new.norm.load_state_dict(old.norm.state_dict())
    # Rows are by input, or by input for each of Q, K and V, or by head.
    rows = {old.width: kept, 3 * old.width: torch.cat([kept + part * old.width for part in range(3)])}
    rows.setdefault(old.width // old.group, kept[:: old.group] // old.group)
    for source, target in zip(old.body.parameters(), new.body.parameters(), strict=True):
        if target is not new.last.weight:
            target.copy_(source if source.shape == target.shape else source[rows[len(source)].to(source.device)])
    new.last.weight.copy_(weight.T)
    new.last.bias.copy_(bias)
