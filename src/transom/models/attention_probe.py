"""Looking at where attention goes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from transom.backbones.layers import WindowAttention
from transom.backbones.pooled_keys import Cells
from transom.ops.windows import window_layout


class Look(NamedTuple):
    """One token's attention, averaged over heads."""

    plain: Tensor  # (H, W): weight on each token of the map
    window: Tensor  # (H, W): true in the query's own window
    pooled: Tensor  # (P,)
    cells: Cells | None


@contextmanager
def _recorded(
    layers: list[WindowAttention], measure: Callable[[WindowAttention, Tensor], Tensor]
) -> Iterator[dict[WindowAttention, Tensor]]:
    seen: dict[WindowAttention, Tensor] = {}

    def keep(layer: WindowAttention, _: nn.Module, __: Any, qkv: Tensor) -> None:
        seen[layer] = measure(layer, qkv)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.qkv.register_forward_hook(partial(keep, layer)))
        yield seen


def recorded_qkv(model: nn.Module) -> AbstractContextManager[dict[WindowAttention, Tensor]]:
    """Yield a dict that each forward pass fills with every attention layer's `qkv` (B, H, W, 3C), in order."""
    layers = [module for module in model.modules() if isinstance(module, WindowAttention)]
    return _recorded(layers, lambda _, qkv: qkv.detach())


def recorded_pooled_shares(model: nn.Module) -> AbstractContextManager[dict[WindowAttention, Tensor]]:
    """Likewise, with each GSA layer's mean attention on pooled keys in the first image: a scalar with a gradient."""
    layers = [
        module for module in model.modules() if isinstance(module, WindowAttention) and getattr(module, "pool", None)
    ]
    return _recorded(layers, lambda layer, qkv: layer.weights(qkv[:1])[..., layer.windows.span**2 :].sum(-1).mean())


@torch.no_grad()
def look_from(layer: WindowAttention, qkv: Tensor, row: int, column: int) -> Look:
    """Where the token at (row, column) of the first image attends."""
    _, height, width, _ = qkv.shape
    layout = window_layout(qkv, layer.windows)
    window, query = divmod(int(layout.slots[row * width + column]), layer.windows.size**2)
    weights, keys = layer.weights(qkv[:1])[0, :, window, query].mean(0), layout.keys[window]
    plain = weights.new_zeros(height * width).index_add(0, keys, weights[: len(keys)])
    own = torch.zeros_like(plain, dtype=torch.bool).index_fill(0, layout.queries[window][layout.real[window]], True)
    pool = getattr(layer, "pool", None)
    return Look(plain.view(height, width), own.view(height, width), weights[len(keys) :], pool and pool.cells(qkv))
