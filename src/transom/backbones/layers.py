"""The attention and MLP layers that every block is made of."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from transom.ops.attention import HEAD_DIM, Pooled, attend, attention_weights
from transom.ops.windows import Windows


class BlockSize(NamedTuple):
    channels: int  # of the stream
    heads: int  # channels / 32 in the papers
    mlp_width: int  # 4 * channels in the papers


def convolve(conv: nn.Module, x: Tensor) -> Tensor:
    """`conv` on a channels-last map: (B, H, W, C) -> (B, H', W', C')."""
    return conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class WindowAttention(nn.Module):
    """Attention within windows. A subclass says what else each query sees, in `context`."""

    def __init__(self, size: BlockSize, windows: Windows) -> None:
        super().__init__()
        self.heads, self.width = size.heads, size.heads * HEAD_DIM
        self.windows = windows
        self.qkv = nn.Linear(size.channels, 3 * self.width)
        self.proj = nn.Linear(self.width, size.channels)

    def forward(self, x: Tensor) -> Tensor:
        """(B, H, W, C) -> (B, H, W, C)."""
        return self.proj(self.mix(self.qkv(x)))

    def mix(self, qkv: Tensor) -> Tensor:
        """(B, H, W, 3 * width) -> (B, H, W, width)."""
        return self.attend(qkv, *self.context(qkv))

    def attend(self, qkv: Tensor, table: Tensor | None, pooled: Pooled | None) -> Tensor:
        return attend(qkv, self.windows, table, pooled)

    def context(self, qkv: Tensor) -> tuple[Tensor | None, Pooled | None]:
        """The bias table and the pooled keys."""
        return None, None

    def weights(self, qkv: Tensor) -> Tensor:
        """Where each query attends: (B, h, N, Q, K + P)."""
        return attention_weights(qkv, self.windows, *self.context(qkv))


class Mlp(nn.Module):
    def __init__(self, size: BlockSize) -> None:
        super().__init__()
        self.fc1 = nn.Linear(size.channels, size.mlp_width)
        self.act = nn.GELU()
        self.fc2 = nn.Linear(size.mlp_width, size.channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(x)))


class Offset(nn.Module):
    """An attention with no heads, or an MLP with no neurons: only the bias of its last layer is left."""

    def __init__(self, size: BlockSize) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(size.channels))

    def forward(self, x: Tensor) -> Tensor:
        return self.bias.expand_as(x)


def expansion_from(rank: int, channels: int) -> nn.Module:
    """A merge of lower rank makes only so many channels, and this layer spreads them over the stream's."""
    return nn.Linear(rank, channels) if rank < channels else nn.Identity()


def norm_before(branch: nn.Module, size: BlockSize) -> Any:
    return nn.Identity() if isinstance(branch, Offset) else nn.LayerNorm(size.channels)
