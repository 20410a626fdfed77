"""How much the model's answers would change if each branch or merge were cut to each width."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from transom.backbones.limits import WIDTH_STEP
from transom.backbones.protocol import backbone_of
from transom.backbones.pyramid import Pyramid
from transom.console import progress
from transom.engine.shrink.cut.branches import (
    CHUNK,
    Branch,
    advance_in_place,
    branches_of,
    in_chunks,
    sampled,
    steps_of,
)
from transom.engine.shrink.cut.merges import Narrowing, merges_of, narrowings, rank_of
from transom.engine.shrink.cut.regression import Subset, eliminate
from transom.engine.shrink.imitation import Imitation, probe
from transom.fast import autocast

_NARROWING = 0.8  # from one width of an MLP to the next
_DOUBT = 0.2  # the share by which the measured sensitivities are drawn towards their diagonal


class Rung(NamedTuple):
    """One way to cut a branch."""

    kept: Tensor  # (k,): the inputs of its last layer
    weight: Tensor  # (k, C)
    bias: Tensor  # (C,)
    error: float  # the divergence that it causes in an image


Ladder = list[Rung]  # from the whole branch down to its mean


def _slopes(network: nn.Module, imitation: Imitation, views: Tensor, precision: str) -> dict[nn.Module, Tensor]:
    """For each branch's body and each merge, the gradient (n, H, W, C) of a probe of each view's outputs."""
    backbone, outputs, found = cast(Pyramid, backbone_of(network)), dict[nn.Module, Tensor](), []
    bodies = [branch.body for branch in branches_of(backbone) if branch.width] + merges_of(backbone)
    with ExitStack() as hooks, torch.enable_grad():
        for body in bodies:
            hooks.enter_context(body.register_forward_hook(lambda body, _, output: outputs.update({body: output})))
        for chunk in views.split(CHUNK // 2):
            with autocast(chunk.device, precision):
                said = imitation.said(network, backbone, chunk.clone().requires_grad_())
            slopes = torch.autograd.grad(probe(said), [outputs.pop(body) for body in bodies])
            found.append([slope.cpu().bfloat16() for slope in slopes])
    return dict(zip(bodies, map(torch.cat, zip(*found, strict=True)), strict=True))


def _widths(whole: int) -> list[int]:
    """From `whole` down to 0."""
    widths = [whole]
    while widths[-1]:
        widths.append(min(widths[-1] - WIDTH_STEP, round(widths[-1] * _NARROWING / WIDTH_STEP) * WIDTH_STEP))
    return widths


def _counts(branch: Branch) -> list[int]:
    """Its number of heads or neurons, and the smaller ones to try."""
    return list(range(branch.width // branch.group, -1, -1)) if branch.group > 1 else _widths(branch.width)


def _metric(slopes: Tensor) -> Tensor:
    """A root (C, C) of the slopes' second moment."""
    tokens = slopes.flatten(0, 2).float()
    moment = tokens.T @ tokens
    moment /= moment.diagonal().mean().clamp(min=1e-30)
    return torch.linalg.cholesky(moment + torch.diag(_DOUBT * moment.diagonal() + 1e-4))


def _changes(hidden: Tensor, slope: Tensor, subsets: list[Subset]) -> Tensor:
    """In one view's probe, for its centred `hidden` (H, W, i): (subsets,). Errors that add up over a view count so."""
    effects = hidden.flatten(0, 1).T @ slope.flatten(0, 1).float()
    probes = torch.stack([effects[subset.kept].flatten() @ subset.weight.flatten() for subset in subsets])
    return probes - probes[0]


def _hidden_chunks(branch: Branch, stream: Tensor) -> Iterator[Tensor]:
    """Also take the `stream` through the branch."""
    for chunk in stream.split(CHUNK):
        hidden = branch.hidden(chunk)
        chunk += branch.output(hidden)
        yield hidden


def _ladder(branch: Branch, stream: Tensor, slopes: Tensor) -> Ladder:
    """Also take the `stream` through the branch. Its first views are those of the `slopes`, and choose no subset."""
    tested, rest = stream[: len(slopes)], stream[len(slopes) :]
    inputs = torch.cat([sampled(x, n, len(rest)).cpu() for n, x in enumerate(_hidden_chunks(branch, rest))])
    mean, weight = inputs.mean(0), branch.last.weight.T.cpu()
    subsets = list(eliminate(inputs - mean, weight, _metric(slopes), _counts(branch), branch.group))
    views = zip(itertools.chain.from_iterable(_hidden_chunks(branch, tested)), slopes, strict=True)
    changes = torch.stack([_changes(hidden.cpu() - mean, slope, subsets) for hidden, slope in views])
    errors, output = (changes.square().mean(0) / 2).cummax(0).values.tolist(), mean @ weight
    return [
        Rung(kept, own, branch.last.bias.cpu() + output - mean[kept] @ own, error)
        for (kept, own), error in zip(subsets, errors, strict=True)
    ]


def _only_offset(branch: Branch) -> Ladder:
    bias = branch.body.bias.cpu()
    return [Rung(torch.zeros(0, dtype=torch.long), torch.zeros(0, len(bias)), bias, 0)]


def _merge_ladder(merge: nn.Module, outputs: Tensor, slopes: Tensor) -> list[Narrowing]:
    tested, rest = outputs[: len(slopes)].cpu(), outputs[len(slopes) :]
    return narrowings(sampled(rest, 0, len(rest)).cpu(), _metric(slopes), tested, slopes, _widths(rank_of(merge))[:-1])


class Survey(NamedTuple):
    ladders: list[Ladder]  # of the branches
    merges: list[list[Narrowing]]  # each from the whole merge down
    maps: list[Tensor]  # the views' four


@torch.no_grad()
def survey(network: nn.Module, imitation: Imitation, views: Tensor, probed: int, precision: str = "fp32") -> Survey:
    """The first `probed` views measure errors, and the rest choose what to keep."""
    backbone, found = cast(Any, backbone_of(network)), Survey([], [], [])
    with progress("weighing the blocks", len(branches_of(backbone))) as advance:
        slopes = _slopes(network, imitation, views[:probed], precision)
        stream = in_chunks(backbone.patch_embed, views)
        for stage in backbone.layers:
            if stage.downsample in slopes:
                stream = in_chunks(stage.downsample, stream)
                found.merges.append(_merge_ladder(stage.downsample, stream, slopes.pop(stage.downsample)))
            for step in steps_of(stage, precision):
                if isinstance(step, Branch) and step.width:
                    found.ladders.append(_ladder(step, stream, slopes.pop(step.body)))
                else:
                    advance_in_place(step, stream)
                    found.ladders.extend([_only_offset(step)] if isinstance(step, Branch) else [])
                advance(isinstance(step, Branch))
            found.maps.append(stream)
    return found
