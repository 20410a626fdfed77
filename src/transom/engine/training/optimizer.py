"""The optimisers' parameter groups, and the learning rate at each step."""

import math
from collections import defaultdict

import torch
from torch import nn

from transom.backbones.protocol import backbone_of
from transom.engine.recipe import Training
from transom.models.muon import Muon


def _hidden_kernels(network: nn.Module) -> list[nn.Parameter]:
    """The head's convolutions without a bias. Its outputs have one, and there each row's own size matters."""
    inner = set(backbone_of(network).modules())
    convolutions = (each for each in network.modules() if isinstance(each, nn.Conv2d) and each not in inner)
    return [each.get_parameter("weight") for each in convolutions if each.bias is None]


def build_optimizers(network: nn.Module, training: Training) -> dict[str, torch.optim.Optimizer]:
    """By their names in a checkpoint. Each group's `scale` multiplies the schedule's rate."""
    backbone = backbone_of(network)
    depths, exempt = backbone.parameter_depths(), backbone.undecayed_parameters()
    kernels = _hidden_kernels(network) if training.head_optimizer == "muon" else []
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
    return training.steps or (training.epochs or 0) * epoch_steps


def learning_rate(training: Training, step: int, epoch_steps: int) -> float:
    """The rate of the step that follows `step` finished ones."""
    total = total_steps(training, epoch_steps)
    longest = max(training.warmup_epochs * epoch_steps, training.warmup_steps, training.warmup_share * total)
    warmup = int(min(longest, total / 2))
    if step < warmup:
        return training.warmup_lr + (training.lr - training.warmup_lr) * step / warmup
    if training.schedule == "step":
        return training.lr * 0.1 ** sum(step >= epoch * epoch_steps for epoch in training.milestones)
    done = (step - warmup) / (total - warmup)
    left = 1 - done if training.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return training.min_lr + (training.lr - training.min_lr) * left


def evaluation_steps(training: Training, epoch_steps: int) -> set[int]:
    """Evenly spread ends of epochs, and the last step."""
    total = total_steps(training, epoch_steps)
    epochs = total / epoch_steps
    ends = {round(epochs * index / training.evaluations) * epoch_steps for index in range(1, training.evaluations)}
    return {step for step in ends if 0 < step < total} | {total}
