"""A new head's first weights. A random head would spend a short run's first steps bending good features."""

import torch
from torch import Tensor, nn

# About the variance of a pretrained feature between photos. It is fixed, so that like photos give small weights.
_RIDGE = 0.25
_SHARPNESS = 5.0  # from fitted one-hot values to logits


@torch.no_grad()
def fit_linear(layer: nn.Linear, features: Tensor, targets: Tensor) -> None:
    """Set `layer` by ridge regression from `features` (n, C) to one-hot `targets` (n, classes)."""
    features, targets = features.double(), _SHARPNESS * targets.double()
    centred = features - features.mean(0)
    covariance = centred.T @ centred / len(features) + _RIDGE * torch.eye(layer.in_features)
    weight = torch.linalg.solve(covariance, centred.T @ targets / len(features)).T
    layer.weight.copy_(weight)
    layer.bias.copy_(targets.mean(0) - weight @ features.mean(0))
