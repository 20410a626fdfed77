"""Grad-CAM: the parts of an image that speak for a class."""

import numpy as np
import torch
from torch import Tensor, nn

from transom.tasks.base import Task
from transom.tasks.pixels import normalise, resize, scale_for, scaled, shape_of

_LONGEST_INPUT = 896


def whole_input(task: Task, network: nn.Module, image: Tensor) -> Tensor:
    """All of `image` (3, H, W) at the model's own scale: (1, 3, h, w), ready to take gradients."""
    preprocessing, shape = task.spec.preprocessing, shape_of(image)
    stretched = (max(shape), max(shape)) if preprocessing.crop_mode == "squash" else shape
    seen = resize(image, scaled(stretched, scale_for(stretched, preprocessing.size, _LONGEST_INPUT)), preprocessing)
    return normalise(seen, preprocessing)[None].to(next(network.parameters()).device).requires_grad_()


@torch.enable_grad()
def class_heat(task: Task, network: nn.Module, image: Tensor, label: int | None) -> tuple[int, np.ndarray]:
    """`label` or the predicted class, and its heat (h, w) from 0 to 1 over the whole of `image` (3, H, W)."""
    width = task.backbone_of(network).num_features
    last_norm = [m for m in network.modules() if isinstance(m, nn.LayerNorm) and m.normalized_shape == (width,)][-1]
    maps: list[Tensor] = []
    with last_norm.register_forward_hook(lambda _, __, out: maps.append(out)):
        label, evidence = task.evidence(task.exported(network)(whole_input(task, network, image)), label)
    (slope,) = torch.autograd.grad(evidence, maps[0])
    heat = (maps[0][0].detach() * slope[0].mean((0, 1))).sum(2).relu()
    return label, (heat / heat.max().clamp(min=1e-20)).cpu().numpy()
