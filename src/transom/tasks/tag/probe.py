"""A new tag head's first weights."""

import torch
from torch import Tensor, nn

from transom.tasks.classify.probe import fit_linear

_FEATURE_SPREAD = 0.3  # against a fixed ridge, small features are held back hard, which suits rare tags
_LOGIT_SPREAD = 1.5
_TINY = 1e-6


@torch.no_grad()
def fit_tags(layer: nn.Linear, features: Tensor, targets: Tensor) -> None:
    """Set `layer` from `features` (n, C) and `targets` (n, classes) of 0 and 1.

    Ridge regression gives each tag's direction. Its logit then gets a fixed spread about the tag's own frequency.
    """
    fit_linear(layer, features * _FEATURE_SPREAD / (features.var(0, correction=0).mean().sqrt() + _TINY), targets)
    layer.weight *= _LOGIT_SPREAD / ((features.to(layer.weight) @ layer.weight.T).std(0, correction=0)[:, None] + _TINY)
    frequency = (targets.sum(0) + 0.5) / (len(targets) + 1)
    # A spread in the logit raises the mean of a rare tag's score, and lowers that of a common one.
    centre = frequency.logit() + (frequency - 0.5) * _LOGIT_SPREAD**2
    layer.bias.copy_(centre - layer.weight.cpu() @ features.mean(0))
