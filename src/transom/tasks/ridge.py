"""Linear heads in closed form. Each choice is made by leaving out every example in turn."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_STRENGTHS = (0.3, 1, 3, 10)  # of the penalty, in a feature's mean variance
_LEAST_SPREAD = 0.3  # in the features' mean spread
_SHARPNESS = (2, 20)  # from fitted values to logits
_TINY = 1e-9


class Ridge(NamedTuple):
    weight: Tensor  # (outputs, C)
    bias: Tensor  # (outputs,)
    left_out: Tensor  # (n, outputs): each example's result under a fit to the others
    error: float  # of those results
    strength: float


def _ridge(features: Tensor, targets: Tensor, weights: Tensor, strengths: Sequence[float]) -> Ridge:
    x, y, shares = features.double(), targets.double(), (weights / weights.sum()).double()[:, None]
    x_mean, y_mean, root = (shares * x).sum(0), (shares * y).sum(0), shares.sqrt()
    x, y = (x - x_mean) * root, (y - y_mean) * root
    if len(x) < x.shape[1]:  # the smaller of the two Gram matrices gives the same components
        variances, directions = torch.linalg.eigh(x @ x.T)
        components = directions * variances.clamp(min=0).sqrt()
    else:
        variances, directions = torch.linalg.eigh(x.T @ x)
        components = x @ directions
    variances, fits = variances.clamp(min=0)[:, None], []
    for strength in strengths:
        penalty = strength * variances.sum() / x.shape[1] + _TINY
        residual = y - components @ (components.T @ y / (variances + penalty))
        missed = residual / (1 - shares - components**2 @ (1 / (variances + penalty))).clamp(min=_TINY)
        weight, left_out = residual.T @ x / penalty, targets - (missed / root).float()
        bias, error = y_mean - weight @ x_mean, float(missed.square().sum())
        fits.append(Ridge(weight.float(), bias.float(), left_out, error, strength))
    return min(fits, key=lambda fit: fit.error)


def fit_linear(
    features: Tensor, targets: Tensor, weights: Tensor, earlier: Tensor, independent: int | None = None
) -> Ridge:
    """From `features` (n, C) to `targets` (n, outputs), for examples that count by `weights` (n,).

    It builds on the `earlier` weight (outputs, C) where that helps. Only the first `independent` examples are left out,
    since the rest are other views of them.
    """
    spread = features.std(0, correction=0)
    spread += _LEAST_SPREAD * spread.mean() + _TINY
    first, starts = slice(independent), [torch.zeros_like(earlier)]
    if earlier.any():
        said = features @ earlier.T
        said -= said.mean(0)
        starts.append(earlier * ((said * targets).sum() / (said.square().sum() + _TINY)).clamp(min=0))

    def solve(start: Tensor, rows: slice, strengths: Sequence[float]) -> Ridge:
        given = features[rows] @ start.T
        fit = _ridge(features[rows] / spread, targets[rows] - given, weights[rows], strengths)
        return fit._replace(weight=start + fit.weight / spread, left_out=given + fit.left_out)

    start, best = min(((start, solve(start, first, _STRENGTHS)) for start in starts), key=lambda pair: pair[1].error)
    if len(best.left_out) == len(features):
        return best
    return solve(start, slice(None), [best.strength])._replace(left_out=best.left_out, error=best.error)


def balancing_weights(labels: Tensor, power: float) -> Tensor:
    """For `labels` (n,). With a power of 1, every class weighs the same in all."""
    return labels.bincount().float()[labels] ** -power


@torch.enable_grad()
def as_logits(fit: Ridge, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias of a fit to one-hot `labels` (n,), scaled and shifted to foretell the examples left out.

    A class with few examples is fitted too closely, so new ones would score too low without the shift.
    """
    scores = fit.left_out
    labels, weights = labels[: len(scores)], weights[: len(scores)] / weights[: len(scores)].sum()
    counts = labels.bincount(minlength=scores.shape[1])
    weights = weights * (counts[labels] > 1)  # the only example of a class leaves nothing to foretell it by
    setting, shifts = torch.zeros((), requires_grad=True), torch.zeros(len(counts), requires_grad=True)
    optimizer = torch.optim.LBFGS([setting, shifts], max_iter=30, line_search_fn="strong_wolfe")

    def parts() -> tuple[Tensor, Tensor]:
        return _SHARPNESS[0] + (_SHARPNESS[1] - _SHARPNESS[0]) * (setting - 1).sigmoid(), shifts * (counts > 1)

    def loss() -> Tensor:
        optimizer.zero_grad()
        sharpness, shift = parts()
        missed = weights @ F.cross_entropy(sharpness * scores + shift, labels, reduction="none")
        total = missed + (setting**2 + shift.square().sum()) / (2 * len(scores))
        total.backward()
        return total

    optimizer.step(loss)
    sharpness, shift = (each.detach() for each in parts())
    return sharpness * fit.weight, sharpness * fit.bias + shift
