"""A bounded bank of good patches' features, and each place's distance from it (PatchCore; Roth et al., 2022)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.protocol import STRIDES, Backbone
from transom.ops.tracing import without_autocast

STAGE = 2  # earlier maps react to every speck, and the last one only to what ImageNet names
STRIDE = STRIDES[STAGE]
USUAL_SIZE = 4096
WIDE = 2  # places on each side, over which a faint but large defect adds up and a speck fades
_NEIGHBOURS, _SHARPNESS = 8, 4
_SLACK = 0.5  # of the distance that is usual around a neighbour, which is forgiven
_LEAST_KEPT = 0.25  # of a distance
_LEAST_DISTANCE = 0.02  # in the channels' spread. Below it, rounding would decide between images that are alike
_LEAST_SPREAD = 0.1  # in the channels' mean spread
_CANDIDATES, _CHOSEN_AT_ONCE, _SHORTLIST = 10, 32, 256  # the first is for each row of the bank
_LEAST_OWNERS = 3
_ROWS_AT_ONCE = 512
_FAR, _TINY = 1e12, 1e-4


def normalised(features: Tensor) -> Tensor:
    return F.layer_norm(features.float(), features.shape[-1:])


def patches_of(features: Tensor, reach: int) -> Tensor:
    """A map (B, h, w, C) -> each place with those within `reach`, the nearer counting more, in the same shape."""
    x = normalised(features).permute(0, 3, 1, 2)
    for _ in range(reach):
        x = F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)
    return x.permute(0, 2, 3, 1)


def last_means(backbone: Backbone, images: Tensor) -> Tensor:
    """(B, 3, H, W) -> (B, C), on the CPU."""
    last = backbone.forward_stages(images.to(next(backbone.parameters()).device))[-1]
    return normalised(last).mean((1, 2)).cpu()


def owner_numbers(images: Sequence[str], groups: Sequence[str]) -> list[int]:
    """For `PatchBank.fill`: the groups' numbers, or the images' where there are too few groups to leave one out."""
    names = groups if len(set(groups)) >= _LEAST_OWNERS else images
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return [numbers[name] for name in names]


def _spread_out(points: Tensor, count: int) -> Tensor:
    """The indices of `count` of `points` (n, C), in random order, that leave none of the others far away.

    This is the greedy coreset, taking a few of the farthest at a time.
    """
    if len(points) <= count:  # a few are repeated only if there are too few for any to have its neighbours
        return torch.arange(max(len(points), _NEIGHBOURS + 1), device=points.device) % len(points)
    lengths = points.square().sum(1)
    gaps, chosen = torch.full_like(lengths, _FAR), list[Tensor]()
    for start in range(0, count, _CHOSEN_AT_ONCE):
        farthest = gaps.topk(min(_SHORTLIST, len(points) - start)).indices
        chosen.append(new := farthest[torch.randperm(len(farthest))[: min(_CHOSEN_AT_ONCE, count - start)]])
        gaps = gaps.minimum(torch.addmm(lengths[new], points, points[new].T, alpha=-2).amin(1) + lengths)
        gaps[new] = -_FAR
    return torch.cat(chosen)


def _understudies(chosen: Tensor, points: Tensor, owners: Tensor) -> Tensor:
    """For each of the `chosen` among `points` (n, C), the nearest one that has another of `owners` (n,)."""
    lengths = points.square().sum(1)

    def nearest(rows: Tensor) -> Tensor:
        ranking = torch.addmm(lengths, points[rows], points.T, alpha=-2)
        return ranking.masked_fill_(owners[rows, None] == owners, _FAR).argmin(1)

    return torch.cat(list(map(nearest, chosen.split(_ROWS_AT_ONCE))))


def _distances(points: Tensor, patches: Tensor, lengths: Tensor, slack: Tensor) -> Tensor:
    """From `points` (..., C) to a blend of their nearest `patches` (n, C), whose squared `lengths` are given."""
    nearest = (lengths - 2 * (points @ patches.T)).topk(_NEIGHBOURS + 1, largest=False).indices
    offsets = F.embedding(nearest, patches) - points.unsqueeze(-2)
    squared = offsets.square().sum(-1)
    weights = (-_SHARPNESS * squared / (squared.amin(-1, keepdim=True) + _TINY)).exp()
    # The last neighbour counts for nothing, so no result jumps where it changes places with the next.
    weights = weights - weights.amin(-1, keepdim=True) + 1e-12
    weights = weights / weights.sum(-1, keepdim=True)
    distances = (weights.unsqueeze(-1) * offsets).sum(-2).square().mean(-1).sqrt()
    forgiven = _SLACK * (weights * slack[nearest]).sum(-1)
    return (distances - forgiven).maximum(_LEAST_KEPT * distances) + _LEAST_DISTANCE


class PatchBank(nn.Module):
    """Its tensors have one size, however many images fill it."""

    mean: Tensor
    spread: Tensor
    patches: Tensor
    lengths: Tensor  # squared; that of a row that is not in use keeps it from being anyone's neighbour
    slack: Tensor  # each patch's own distance from the other images' patches

    def __init__(self, width: int, size: int, reach: int = WIDE) -> None:
        super().__init__()
        self.reach = reach
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("patches", torch.zeros(size, width))
        self.register_buffer("lengths", torch.zeros(size))
        self.register_buffer("slack", torch.zeros(size))

    def forward(self, features: Tensor) -> Tensor:
        """The backbone's map (B, h, w, C) -> each place's distance (B, h, w)."""
        with without_autocast(features):
            return _distances(self._points(features), self.patches, self.lengths, self.slack)

    def _points(self, features: Tensor) -> Tensor:
        return (patches_of(features, self.reach) - self.mean) / self.spread

    def _candidates(self, maps: Sequence[Tensor], owners: Sequence[int]) -> tuple[Tensor, Tensor]:
        """A bounded share of the patches (n, C), in random order, and their owners (n,)."""
        share = -(-_CANDIDATES * len(self.patches) // len(maps))
        patches = (patches_of(x[None], self.reach).flatten(0, 2) for x in maps)
        parts = [each[torch.randperm(len(each))[:share]] for each in patches]
        owned = torch.tensor(owners).repeat_interleave(torch.tensor(list(map(len, parts))))
        order = torch.randperm(len(owned))
        return torch.cat(parts)[order].to(self.mean.device), owned[order].to(self.mean.device)

    @torch.no_grad()
    def fill(self, maps: Sequence[Tensor], owners: Sequence[int]) -> list[Tensor]:
        """From good images' maps (h, w, C). Those of one image, or of one group, have one of `owners`.

        Gives each map's distances (h, w) from the bank as it would be without its owner. A patch may be the only
        one of its kind that was chosen, so another owner's nearest then stands in for it.
        """
        points, owned = self._candidates(maps, owners)
        spread = points.std(0, correction=0)
        self.mean, self.spread = points.mean(0), spread + _LEAST_SPREAD * spread.mean() + _TINY
        points = (points - self.mean) / self.spread
        chosen = _spread_out(points, len(self.patches))
        others, lengths = _understudies(chosen, points, owned), points.square().sum(1)
        used, slack = torch.cat([chosen, others]).unique(), torch.zeros_like(lengths)

        def without(owner: int, slack: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            rows = torch.where(owned[chosen] == owner, others, chosen)
            return points[rows], lengths[rows], slack[rows]

        for owner in set(owners):
            own = used[owned[used] == owner]
            slack[own] = _distances(points[own], *without(owner, torch.zeros_like(slack)))
        unused = len(self.patches) - len(chosen)
        self.patches, self.slack = F.pad(points[chosen], (0, 0, 0, unused)), F.pad(slack[chosen], (0, unused))
        self.lengths = F.pad(lengths[chosen], (0, unused), value=_FAR)
        places = (self._points(x[None].to(points.device))[0] for x in maps)
        return [_distances(x, *without(owner, slack)).cpu() for x, owner in zip(places, owners, strict=True)]
