"""How a layer's attention is shared among its kinds of key."""

import torch

from transom.ops.windows import window_layout


@torch.no_grad()
def attention_shares(layer, qkv):
    """The mean share of attention that real queries give to halo keys and to pooled keys."""
    size, halo, span = layer.windows.size, layer.windows.halo, layer.windows.span
    weights = layer.weights(qkv)[:, :, window_layout(qkv, layer.windows).real].mean((0, 1, 2))
    plain = weights[: span**2].view(span, span)
    inside = plain[halo : halo + size, halo : halo + size]
    return {"halo": float(plain.sum() - inside.sum()), "pooled": float(weights[span**2 :].sum())}
