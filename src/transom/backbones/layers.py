"""The attention and MLP layers that every block is made of."""

from torch import Tensor, nn

from transom.ops.attention import HEAD_DIM, Pooled, attend, attention_weights
from transom.ops.windows import Windows


def convolve(conv: nn.Module, x: Tensor) -> Tensor:
    """`conv` on a channels-last map: (B, H, W, C) -> (B, H', W', C')."""
    return conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class WindowAttention(nn.Module):
    """Attention within windows. A subclass says what else each query sees, in `context`."""

    def __init__(self, channels: int, windows: Windows) -> None:
        super().__init__()
        self.channels, self.heads = channels, channels // HEAD_DIM
        self.windows = windows
        self.qkv = nn.Linear(channels, 3 * channels)
        self.proj = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        """(B, H, W, C) -> (B, H, W, C)."""
        return self.proj(self.mix(self.qkv(x)))

    def mix(self, qkv: Tensor) -> Tensor:
        """(B, H, W, 3C) -> (B, H, W, C)."""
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
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(channels, 4 * channels)
        self.act = nn.GELU()
        self.fc2 = nn.Linear(4 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(x)))
