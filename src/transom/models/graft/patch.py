"""A patch: what turns copied Swin weights into a student's.

Small tensors are stored whole under their own names. A copied matrix W becomes `rows * W + up @ down`, from
`NAME:rows`, `NAME:up` and `NAME:down`.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from transom.errors import FileError
from transom.files import write_atomically
from transom.models.weights import read_tensors

PATCH_VERSION = 1


class Patch(NamedTuple):
    tensors: dict[str, Tensor]
    about: dict[str, Any]  # architecture, options, swin_sha256, command


def apply_patch(copied: Mapping[str, Tensor], patch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The student's state dict. It is differentiable in `patch`, so fitting and loading share it."""
    state = {**copied, **{name: tensor.float() for name, tensor in patch.items() if ":" not in name}}
    with torch.autocast(next(iter(copied.values())).device.type, enabled=False):
        for name, weight in copied.items():
            if f"{name}:up" in patch:
                matrix = weight.flatten(1)
                if f"{name}:rows" in patch:
                    matrix = matrix * patch[f"{name}:rows"][:, None]
                state[name] = matrix.addmm(patch[f"{name}:up"].float(), patch[f"{name}:down"].float()).view_as(weight)
    return state


def average_patches(patches: Sequence[Patch]) -> dict[str, Tensor]:
    """The mean of each tensor. It is sound only for fits that descend from one another, whose factors line up."""
    mean = {}
    for name in patches[0].tensors:
        tensors = [each.tensors[name].float() for each in patches]
        widest = max(tensors, key=Tensor.numel)
        if name.endswith(":up"):  # a patch of lower rank has no part in the directions that were added after it
            tensors = [F.pad(x, (0, widest.shape[1] - x.shape[1])) for x in tensors]
        elif name.endswith(":down"):
            tensors = [torch.cat([x, widest[len(x) :]]) for x in tensors]
        mean[name] = torch.stack(tensors).mean(0)
    return mean


def is_frozen(name: str, stages: int) -> bool:
    """Whether a tensor is in the first `stages` stages. The stem counts as part of the first."""
    return stages > 0 and name.startswith(("patch_embed.", *(f"layers.{stage}." for stage in range(stages))))


def new_factors(rows: int, rank: int, columns: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """`up` (rows, rank) and `down` (rank, columns) of an update that changes nothing yet."""
    return torch.zeros(rows, rank, device=device), torch.randn(rank, columns, device=device) / columns**0.5


def widened(patch: Mapping[str, Tensor], rank: int, frozen_stages: int) -> dict[str, Tensor]:
    """The same weights, with room for updates of at least `rank` outside the frozen stages."""
    wide = dict(patch)
    for name in (key.removesuffix(":up") for key in patch if key.endswith(":up") and not is_frozen(key, frozen_stages)):
        up, down = patch[f"{name}:up"], patch[f"{name}:down"]
        more_up, more_down = new_factors(len(up), max(0, rank - len(down)), down.shape[1], down.device)
        wide[f"{name}:up"], wide[f"{name}:down"] = torch.cat([up, more_up], 1), torch.cat([down, more_down])
    return wide


def borrowing(patch: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> list[dict[str, Tensor]]:
    """`patch` with the tensors that it shares with one fitted for other options: all, and all outside attention."""
    factors = (":up", ":down")  # of any rank
    shared = {k: x for k, x in other.items() if k in patch and (k.endswith(factors) or x.shape == patch[k].shape)}
    choices = shared, {name: x for name, x in shared.items() if ".attn." not in name}
    return [{**patch, **{name: x.to(patch[name]) for name, x in choice.items()}} for choice in choices]


def for_storage(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The patch as it ships, with the low-rank factors in half precision."""
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return {name: tensor.half() if name.endswith((":up", ":down")) else tensor for name, tensor in stored.items()}


def write_patch(path: Path, patch: Patch) -> None:
    about = json.dumps({"version": PATCH_VERSION, **patch.about})
    write_atomically(path, save(patch.tensors, metadata={"transom_patch": about}))


def read_patch(path: Path) -> Patch:
    tensors = read_tensors(path)
    with safe_open(path, "pt") as file:
        about = json.loads((file.metadata() or {}).get("transom_patch", "{}"))
    if about.get("version") != PATCH_VERSION:
        raise FileError(path, f"patch version {about.get('version')}; this transom reads version {PATCH_VERSION}")
    return Patch(tensors, about)
