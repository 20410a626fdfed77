"""Least squares for one layer: which of its inputs to do without, and new weights for the rest."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from transom.fast.products import matmul

MOST_ROWS = 12_000  # of a fit
_SURVEY_RIDGE = 0.02
_LEAST_RIDGE, _RIDGE_A_SHORTAGE = 0.005, 0.3  # the second is for as many unknowns as rows
_QUIET_INPUT = 0.1  # of the mean variance. An input that hardly varied here must not get a huge weight
_DROPPED_AT_ONCE = 0.07


def some_rows(total: int, wanted: int, seed: int = 0) -> Tensor:
    """The indices of at most `wanted` rows. The same arguments give the same ones."""
    return torch.randperm(total, generator=torch.Generator().manual_seed(seed))[:wanted]


def _gram(inputs: Tensor, ridge: float) -> Tensor:
    gram = matmul(inputs.T, inputs.T)
    variances = gram.diagonal()
    variances += ridge * (variances + _QUIET_INPUT * variances.mean()) + 1e-12
    return gram


def correction(inputs: Tensor, errors: Tensor, has_bias: bool) -> tuple[Tensor, Tensor]:
    """What to add to a weight (o, i) and a bias (o,), so that `inputs` (n, i) give `errors` (n, o) more."""
    x, y = inputs.float().cpu(), errors.float().cpu()
    mean = x.mean(0) if has_bias else torch.zeros(x.shape[1])
    x = x - mean
    gram = _gram(x, _LEAST_RIDGE + _RIDGE_A_SHORTAGE * x.shape[1] / len(x))
    weight = torch.cholesky_solve(matmul(y.T, x.T).T, torch.linalg.cholesky(gram))
    return weight.T.to(inputs.device), (y.mean(0) - mean @ weight).to(inputs.device)


class Subset(NamedTuple):
    kept: Tensor  # (k,): inputs, in order
    weight: Tensor  # (k, o): the best for those alone


def eliminate(inputs: Tensor, weight: Tensor, metric: Tensor, counts: Sequence[int], group: int) -> Iterator[Subset]:
    """For each of the falling `counts`, that many groups of the centred `inputs` (n, i) of `weight` (i, o).

    It drops those whose loss the others can best make up for, as the Optimal Brain Surgeon does (Hassibi and Stork,
    1992). An error e in the output counts as the square of e @ `metric` (o, o).
    """
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(_gram(inputs, _SURVEY_RIDGE)))
    kept, weights = torch.arange(len(weight)), torch.cat([weight, weight @ metric], 1)
    for count in counts:
        while (left := len(kept) // group) > count:
            blocks = inverse.view(left, group, left, group).diagonal(dim1=0, dim2=2).permute(2, 0, 1)
            own = weights[:, weight.shape[1] :].unflatten(0, (left, group))
            costs = (own * (torch.linalg.inv(blocks) @ own)).sum((1, 2))
            order = torch.arange(len(kept)).view(left, group)[costs.argsort(stable=True)]
            dropped = min(left - count, max(1, int(_DROPPED_AT_ONCE * left)))
            gone, rest = order[:dropped].flatten(), order[dropped:].flatten().sort().values
            rows = inverse[gone]
            taken_over = torch.linalg.solve(rows[:, gone], rows[:, rest]).T
            weights = weights[rest].addmm_(taken_over, weights[gone], alpha=-1)
            inverse = inverse[rest][:, rest].addmm_(taken_over, rows[:, rest], alpha=-1)
            kept = kept[rest]
        yield Subset(kept, weights[:, : weight.shape[1]].clone())
