"""Solving a student's layers, one after another, for what the teacher's give. So each also mends earlier errors."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.layers import Mlp
from transom.backbones.pyramid import Pyramid
from transom.console import progress
from transom.engine.shrink.cut.branches import CHUNK, Branch, advance_in_place, branches_of, in_chunks, steps_of
from transom.engine.shrink.cut.regression import MOST_ROWS, correction, some_rows
from transom.fast.products import matmul

_MOST_INPUTS = 4608  # of a layer. The fit's time grows with their cube
Channels = Callable[[int, int], Tensor]  # which of so many channels of the teacher's a student has, if it has so many


def _rows(x: Tensor) -> Tensor:
    """Some rows (n, ...) of `x` (B, H, W, ...) or (B, C). Tensors of one size give the same places."""
    places = x.shape[:3] if x.ndim > 2 else x.shape[:1]
    return x[torch.unravel_index(some_rows(places.numel(), MOST_ROWS).to(x.device), places)]


def _output_rows(layer: nn.Module, x: Tensor) -> Tensor:
    return _rows(x if isinstance(layer, nn.Linear) else x.permute(0, 2, 3, 1))


def _input_rows(layer: Any, x: Tensor) -> Tensor:
    """What gives the `_output_rows`, in the order of the layer's flattened weight."""
    if isinstance(layer, nn.Linear):
        return _rows(x)
    x = F.pad(x, [side for padding in reversed(layer.padding) for side in (padding, padding)])
    for axis, (size, stride, dilation) in enumerate(zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)):
        x = x.unfold(2 + axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
    return _rows(x.permute(0, 2, 3, 1, 4, 5)).flatten(1)


def _correct(layer: Any, inputs: Tensor, wanted: Tensor) -> None:
    given = matmul(inputs := inputs.float(), layer.weight.flatten(1), layer.bias)
    weight, bias = correction(inputs, wanted - given, layer.bias is not None)
    layer.weight += weight.view_as(layer.weight)
    if layer.bias is not None:
        layer.bias += bias


def _correct_norm(norm: Any, normalised: Tensor, wanted: Tensor) -> None:
    """Groups that lost channels have other statistics, so each channel gets a new gain and bias."""
    mean = normalised.mean(0)
    norm.weight.copy_(((normalised - mean) * wanted).mean(0) / (normalised.var(0, correction=0) + 1e-6))
    norm.bias.copy_(wanted.mean(0) - norm.weight * mean)


def _is_solvable(layer: nn.Module) -> bool:
    is_product = isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
    return is_product and layer.get_parameter("weight")[0].numel() <= _MOST_INPUTS


@contextmanager
def recorded(layers: Mapping[str, nn.Module]) -> Iterator[dict[str, list[Tensor]]]:
    """Yield a dict that gains some rows of the output of each call of a layer."""
    outputs: dict[str, list[Tensor]] = defaultdict(list)

    def keep(name: str, layer: nn.Module, _: Any, output: Tensor) -> None:
        outputs[name].append(_output_rows(layer, output))

    with ExitStack() as hooks:
        for name, layer in layers.items():
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.GroupNorm):
                hooks.enter_context(layer.register_forward_hook(partial(keep, name)))
        yield outputs


@contextmanager
def solving(
    layers: Mapping[str, nn.Module], wanted: Mapping[str, list[Tensor]], channels: Channels | None = None
) -> Iterator[None]:
    """Solve each layer just before it runs, for what was `recorded`. A shared one is solved for all its calls."""
    met: dict[str, list[Tensor]] = defaultdict(list)

    def solve(name: str, layer: Any, arguments: tuple[Tensor]) -> None:
        is_norm = isinstance(layer, nn.GroupNorm)
        x = arguments[0]
        met[name].append(_output_rows(layer, F.group_norm(x, layer.num_groups)) if is_norm else _input_rows(layer, x))
        targets = torch.cat(wanted[name][: len(met[name])])
        if channels:
            targets = targets[:, channels(targets.shape[1], len(layer.weight)).to(x.device)]
        (_correct_norm if is_norm else _correct)(layer, torch.cat(met[name]), targets)
        if len(met[name]) == len(wanted[name]):
            del met[name]

    with ExitStack() as hooks:
        for name, layer in layers.items():
            if _is_solvable(layer) or (channels and isinstance(layer, nn.GroupNorm)):
                hooks.enter_context(layer.register_forward_pre_hook(partial(solve, name)))
        yield


def _refit_branch(branch: Branch, stream: Tensor, wanted: Tensor) -> None:
    """So that it takes `stream` to `wanted`."""
    if not branch.width:
        branch.body.bias.copy_(wanted.mean((0, 1, 2)) - stream.mean((0, 1, 2)))
        stream += branch.body.bias
        return
    if isinstance(branch.body, Mlp):  # it takes each token alone, and all its neurons' outputs would fill the memory
        _correct(branch.last, branch.hidden(rows := _rows(stream)), _rows(wanted) - rows)
        advance_in_place(branch, stream)
        return
    hidden = in_chunks(branch.hidden, stream)
    _correct(branch.last, _rows(hidden), _rows(wanted) - _rows(stream))
    for chunk, own in zip(stream.split(CHUNK), hidden.split(CHUNK), strict=True):
        chunk += branch.output(own)


@torch.no_grad()
def refit_backbone(
    student: Pyramid, teacher: Pyramid, views: Tensor, precision: str = "fp32"
) -> tuple[list[Tensor], list[Tensor]]:
    """Give the student's maps of the views, and the teacher's."""
    theirs = in_chunks(teacher.patch_embed, views)
    ours, our_maps, their_maps = theirs, [], []
    stages: Any = zip(student.layers, teacher.layers, strict=True)
    with progress("refitting the blocks", len(branches_of(student))) as advance:
        for small, large in stages:
            with recorded(layers := dict(small.downsample.named_modules())) as wanted:
                small.downsample(theirs)  # what it makes of a stream with no errors
            theirs = large.downsample(theirs).clone(memory_format=torch.contiguous_format)
            with solving(layers, wanted):
                ours = small.downsample(ours).clone(memory_format=torch.contiguous_format)
            for own, other in zip(steps_of(small, precision), steps_of(large, precision), strict=True):
                advance_in_place(other, theirs)
                if isinstance(own, Branch):
                    _refit_branch(own, ours, theirs)
                    advance()
                else:
                    advance_in_place(own, ours)
            our_maps.append(ours)
            their_maps.append(theirs)
    return our_maps, their_maps
