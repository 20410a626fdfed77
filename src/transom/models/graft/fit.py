"""Fitting a patch end to end, so that the student's maps and logits match the teacher's."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call

from transom.backbones.pyramid import Pyramid
from transom.models.attention_probe import recorded_pooled_shares
from transom.models.graft.dino import DinoMatch
from transom.models.graft.patch import apply_patch, is_frozen
from transom.models.graft.settings import FitSettings
from transom.models.muon import Muon


def _run(model: Pyramid, photos: Tensor, state: dict[str, Tensor]) -> tuple[list[Tensor], Tensor]:
    """The maps after every second block and after the last norm, and the logits."""
    maps: list[Tensor] = []
    ends = [block for stage in model.layers for block in list(stage.get_submodule("blocks").children())[1::2]]
    hooks = [end.register_forward_hook(lambda _, __, out: maps.append(out)) for end in (*ends, model.norm)]
    logits = functional_call(model, state, photos)
    for hook in hooks:
        hook.remove()
    return maps, logits.float()


def _map_error(student: Tensor, teacher: Tensor) -> Tensor:
    """Squared error of normalised tokens, with Swin's few huge channels weighed down."""
    student, teacher = (F.layer_norm(x.float(), x.shape[-1:]).flatten(0, 2) for x in (student, teacher))
    variance = teacher.square().mean(0) - teacher.mean(0).square()
    return ((student - teacher).square().mean(0) / (variance + variance.median())).mean()


@torch.no_grad()
def closest_patch(
    student: Pyramid,
    teacher: Pyramid,
    copied: Mapping[str, Tensor],
    patches: Sequence[dict[str, Tensor]],
    photos: Tensor,
) -> dict[str, Tensor]:
    """The one of `patches` whose last map is nearest to the teacher's on `photos` (B, 3, H, W)."""
    wanted = _run(teacher.eval(), photos, {})[0][-1]

    def error(patch: dict[str, Tensor]) -> float:
        last = _run(student.eval(), photos, apply_patch(copied, patch))[0][-1]
        return float(_map_error(last, wanted).nan_to_num(math.inf))

    return min(patches, key=error)


def _step_scale(name: str, tensor: Tensor, patch: Mapping[str, Tensor]) -> float:
    """How large a step suits a small tensor. Win's norms carry the stream's scale, which varies widely."""
    if ".pos.net." in name:
        return 0.1 * max(float(tensor.square().mean().sqrt()), 0.01)
    if name.endswith(("conv.weight", "proj.weight")):
        return 1.0 if ".pos." in name else 0.15 if "conv" in name else 0.05
    if ".pos." in name and "conv" not in name:
        return 5.0
    gain = patch.get(name.rpartition(".")[0] + ".weight") if "norm" in name else None
    return float(gain.abs().median()) if gain is not None else 1.0


class Fit:
    """The state of a fit. Each step depends only on this state and on its photos."""

    def __init__(
        self,
        student: Pyramid,
        teacher: Pyramid,
        copied: Mapping[str, Tensor],
        patch: Mapping[str, Tensor],
        settings: FitSettings,
        dino: DinoMatch | None = None,
    ) -> None:
        self.dino = dino
        self.student, self.teacher, self.copied, self.settings = student.eval(), teacher.eval(), copied, settings
        self.patch = {name: tensor.detach().clone() for name, tensor in patch.items()}
        self.step, patch = 0, {name: tensor.detach() for name, tensor in patch.items()}
        small, factors = [], []
        for name, tensor in self.patch.items():
            if is_frozen(name, settings.frozen_stages):
                continue
            tensor.requires_grad_()
            if name.endswith((":up", ":down")):
                size = float(copied[name.partition(":")[0]].std()) * 20
                factors.append({"params": [tensor], "peak": settings.matrix_lr * (size if name.endswith("up") else 1)})
            else:
                small.append({"params": [tensor], "peak": settings.lr * _step_scale(name, patch[name], patch)})
        self.optimizers = [torch.optim.Adam(small, betas=(0.9, 0.99)), Muon(factors)]

    def advance(self, photos: Tensor) -> float:
        """One step on `photos` (B, 3, H, W), under the caller's autocast. Gives the loss, or NaN and no change."""
        done = self.step / self.settings.steps
        with torch.no_grad():
            wanted_maps, wanted_logits = _run(self.teacher, photos, {})
        with recorded_pooled_shares(self.student) as shares:
            maps, logits = _run(self.student, photos, apply_patch(self.copied, self.patch))
        second = self.settings.dino_weight * self.dino(photos, maps[-1]) if self.dino else 0
        with torch.autocast(photos.device.type, enabled=False):
            *inner, last = (_map_error(*pair) for pair in zip(maps, wanted_maps, strict=True))
            divergence = F.kl_div(logits.log_softmax(1), wanted_logits.softmax(1), reduction="batchmean")
            # The inner maps guide the start; later only the output matters much.
            early, late = self.settings.inner_weights
            guidance = late + (early - late) * math.exp(-8 * done)
            loss = guidance * sum(inner) + 2 * last + self.settings.logit_weight * divergence + second
            # Swin has no global keys, so the closest fit would all but switch the pooled ones off.
            shortfalls = [self.settings.pooled_share / share.clamp(min=1e-12) for share in shares.values()]
            loss = loss + 0.1 * sum(shortfall.clamp(min=1).log() for shortfall in shortfalls)
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(self.patch.values(), 1.0)
            value = loss.detach().where(norm.isfinite(), math.nan).item()
            for optimizer in self.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = group["peak"] * min(1, (self.step + 1) / 20) * (1 - done)
                if math.isfinite(value):
                    optimizer.step()
                optimizer.zero_grad()
        self.step += 1
        return value

    def state_dict(self) -> dict[str, Any]:
        state = {"step": self.step, "patch": self.patch, "optimizers": [each.state_dict() for each in self.optimizers]}
        return state | ({"readouts": self.dino.readouts.state_dict()} if self.dino else {})

    def load_progress(self, state: Mapping[str, Any]) -> None:
        """Take up all of `state_dict()` but its patch, which goes to the constructor."""
        self.step = state["step"]
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        if self.dino:
            self.dino.readouts.load_state_dict(state["readouts"])
