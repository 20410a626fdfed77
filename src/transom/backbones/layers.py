"""The attention and MLP layers that every block is made of."""

from torch import Tensor, nn

from transom.ops.attention import attend
from transom.ops.attention_reference import HEAD_DIM, Pooled, attention_weights
from transom.ops.linear import linear, norm_linear
from transom.ops.mlp import mlp
from transom.ops.windows import Windows


class WindowAttention(nn.Module):
    """Attention within windows. A subclass says what else each query sees, in `context`."""

    def __init__(self, channels: int, windows: Windows) -> None:
        super().__init__()
        self.heads = channels // HEAD_DIM
        self.windows = windows
        self.qkv = nn.Linear(channels, 3 * channels)
        self.proj = nn.Linear(channels, channels)

    def context(self, qkv: Tensor) -> tuple[Tensor | None, Pooled | None]:
        """The bias table and the pooled keys for `qkv` (B, H, W, 3C)."""
        return None, None

    def mix(self, qkv: Tensor) -> Tensor:
        return attend(qkv, self.windows, *self.context(qkv))

    def weights(self, qkv: Tensor) -> Tensor:
        """Where each query attends: (B, h, N, Q, K + P)."""
        return attention_weights(qkv, self.windows, *self.context(qkv))

    def forward(self, x: Tensor, norm: nn.LayerNorm) -> Tensor:
        """Attention over norm(x), both (B, H, W, C). Given the norm, the backward pass need not keep its output."""
        return linear(self.mix(norm_linear(x, norm, self.qkv)), self.proj)


class Mlp(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(channels, 4 * channels)
        self.fc2 = nn.Linear(4 * channels, channels)

    def forward(self, x: Tensor, norm: nn.LayerNorm) -> Tensor:
        return mlp(x, norm, self.fc1, self.fc2)
