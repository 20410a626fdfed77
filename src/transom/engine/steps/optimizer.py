"""The optimisers' parameter groups, and the learning rate at each step."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import nn

from transom.backbones.protocol import backbone_of
from transom.engine.recipe import Training
from transom.models.muon import Muon, hidden_kernels


def build_optimizers(network: nn.Module, training: Training) -> dict[str, torch.optim.Optimizer]:
    """By their names in a checkpoint. Each group's `scale` multiplies the schedule's rate."""
    backbone = backbone_of(network)
    depths, exempt = backbone.parameter_depths(), backbone.undecayed_parameters()
    kernels = hidden_kernels(network, backbone) if training.head_optimizer == "muon" else []
    groups, taken = defaultdict(list), set(kernels)
    for parameter in (each for each in network.parameters() if each.requires_grad and each not in taken):
        scale = training.layer_decay ** depths[parameter] if parameter in depths else training.head_lr_scale
        groups[scale, parameter.ndim > 1 and parameter not in exempt].append(parameter)
    adamw = torch.optim.AdamW(
        [
            {"params": parameters, "scale": scale, "weight_decay": training.weight_decay * decays}
            for (scale, decays), parameters in groups.items()
        ],
        lr=training.lr,
        fused=True,
    )
    if not kernels:
        return {"optimizer": adamw}
    muon = Muon([{"params": kernels, "scale": training.head_lr_scale, "weight_decay": training.weight_decay}])
    return {"optimizer": adamw, "muon": muon}


def total_steps(training: Training, epoch_steps: int) -> int:
    return (training.epochs or 0) * epoch_steps if training.steps is None else training.steps


def done_share(totals: Sequence[tuple[int, int]], step: int) -> float:
    """How far a schedule has come at `step`. From each step in `totals` on, it heads for the total beside it."""
    done = 0.0
    for (start, total), (end, _) in pairwise([*totals, (step, 0)]):
        if start < min(end, step):
            done += (1 - done) * (min(end, step) - start) / (total - start)
    return done


def learning_rate(training: Training, step: int, epoch_steps: int) -> float:
    """The rate of the step that follows `step` finished ones."""
    total, at = total_steps(training, epoch_steps), float(step)
    if training.paced:  # the first plan's curve, gone through faster or slower
        total = training.paced.steps[0][1]
        at = total * done_share(training.paced.steps, step)
    longest = max(training.warmup_epochs * epoch_steps, training.warmup_steps, training.warmup_share * total)
    warmup = int(min(longest, total / 2))
    if at < warmup:
        return training.warmup_lr + (training.lr - training.warmup_lr) * at / warmup
    if training.schedule == "step":
        return training.lr * 0.1 ** sum(at >= epoch * epoch_steps for epoch in training.milestones)
    done = (at - warmup) / (total - warmup)
    left = 1 - done if training.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return training.min_lr + (training.lr - training.min_lr) * left


def evaluation_steps(training: Training, epoch_steps: int) -> set[int]:
    """Evenly spread ends of epochs, and the last step."""
    total = total_steps(training, epoch_steps)
    shares = [index / training.evaluations for index in range(1, training.evaluations)]
    if training.paced:
        ends = {bisect_left(range(total), share, key=partial(done_share, training.paced.steps)) for share in shares}
    else:
        ends = {round(total / epoch_steps * share) * epoch_steps for share in shares}
    return {step for step in (*ends, total) if 0 < step <= total}
