"""A student's head: the teacher's, on another backbone and maybe thinner."""

from typing import Any

import torch
from torch import Tensor, nn

from transom.backbones.protocol import backbone_of
from transom.engine.shrink.cut.refit import recorded, solving
from transom.engine.shrink.imitation import Imitation, Once, Said
from transom.tasks.features import StageNorms

_GROUPS = 8  # of a head's GroupNorm
_THINNER = (2 / 3, 1 / 2, 1 / 3, 1 / 4, 1 / 8)
_LEAST_WIDTH = 32


def head_layers(network: nn.Module) -> dict[str, nn.Module]:
    inner = set(backbone_of(network).modules())
    return {name: layer for name, layer in network.named_modules() if layer not in inner}


def thinner_widths(width: int) -> list[int]:
    widths = {round(width * share / _GROUPS) * _GROUPS for share in _THINNER}
    return sorted((each for each in widths if each >= _LEAST_WIDTH and not width % _GROUPS), reverse=True)


class Thinning:
    """The channels that a head keeps of its `width`. Its layers add their outputs up, so all keep the same."""

    def __init__(self, network: nn.Module, width: int, new_width: int) -> None:
        self.width, use = width, torch.zeros(width)
        for layer in head_layers(network).values():
            if isinstance(layer, nn.Conv2d) and layer.weight.shape[1] == width:
                reads = layer.weight.square().sum((0, 2, 3)).cpu()
                use += reads / reads.sum().clamp(min=1e-30)
        best = use.view(_GROUPS, -1).topk(new_width // _GROUPS).indices
        self.kept = (best + torch.arange(0, width, width // _GROUPS)[:, None]).flatten().sort().values

    def __call__(self, old: int, new: int) -> Tensor:
        """Which `new` places of an axis of `old` stay. It may end with several maps of the head's width, joined."""
        maps, rest = divmod(old - new, self.width - len(self.kept))
        if rest:
            return torch.arange(new)
        first = old - maps * self.width
        return torch.cat([torch.arange(first), *(first + n * self.width + self.kept for n in range(maps))])


@torch.no_grad()
def copy_head(student: nn.Module, teacher: nn.Module, thinning: Thinning | None = None) -> None:
    """What reads another backbone's maps cannot be copied, and is left to be solved."""
    layers, stored = head_layers(student), teacher.state_dict()
    norms = {inner for layer in layers.values() if isinstance(layer, StageNorms) for inner in layer.modules()}
    for name, target in student.state_dict().items():
        if (layer := layers.get(name.rpartition(".")[0])) is None:
            continue
        source = stored[name]
        for axis, (old, new) in enumerate(zip(source.shape, target.shape, strict=True)):
            if thinning and old != new:
                source = source.index_select(axis, thinning(old, new).to(source.device))
        if source.shape == target.shape:
            target.copy_(source)
        elif layer not in norms:
            target.zero_()


def said_of_maps(imitation: Imitation, network: nn.Module, maps: list[Tensor], teacher: Said | None = None) -> Said:
    return imitation.said(network, Once(backbone_of(network), maps), maps[0], teacher)


class HeadLesson:
    """What each layer of the teacher's head makes of its `maps`."""

    @torch.no_grad()
    def __init__(self, imitation: Imitation, teacher: Any, maps: list[Tensor]) -> None:
        self.imitation = imitation
        with recorded(head_layers(teacher)) as self.outputs:
            self.said = said_of_maps(imitation, teacher, maps)

    @torch.no_grad()
    def refit(self, student: nn.Module, maps: list[Tensor], thinning: Thinning | None = None) -> None:
        """`maps` are the student's own, of the same views."""
        with solving(head_layers(student), self.outputs, thinning):
            said_of_maps(self.imitation, student, maps, self.said)
