"""Grad-CAM over a whole image of any size."""

import numpy as np
import torch
from torch import Tensor, nn

from transom.models.spec import Preprocessing
from transom.tasks.pixels import normalise, resize, scale_for, scaled, shape_of
from transom.tasks.scale import working_shape
from transom.tasks.task import Task

_LONGEST_PIECE = 2048  # for a model that has no tiles of its own
_STRIDE = 32


def whole_input(image: Tensor, preprocessing: Preprocessing, longest: int | None) -> Tensor:
    """All of `image` (3, H, W) at the model's own scale, unless that passes `longest`: (1, 3, h, w)."""
    shape = shape_of(image)
    shape = working_shape((max(shape), max(shape)) if preprocessing.crop_mode == "squash" else shape, preprocessing)
    return normalise(resize(image, scaled(shape, scale_for(shape, None, longest)), preprocessing), preprocessing)[None]


@torch.no_grad()
def predicted_class(task: Task, network: nn.Module, image: Tensor) -> int:
    (prediction,) = task.predictor.predict(task.predictor.runner(network), [task.predictor.prepare(image)])
    return next(iter(prediction.answers()), 0)


@torch.enable_grad()
def class_heat(task: Task, network: nn.Module, image: Tensor, label: int) -> np.ndarray:
    """Where the evidence for `label` lies in `image` (3, H, W): a coarse map (h, w) from 0 to 1."""
    preprocessing, device = task.spec.preprocessing, next(network.parameters()).device
    pixels = whole_input(image, preprocessing, None if preprocessing.tile else _LONGEST_PIECE)
    side = -(-(preprocessing.tile or _LONGEST_PIECE) // _STRIDE) * _STRIDE  # so that the pieces' maps join up
    heat = np.block(
        [
            [
                task.predictor.class_heat(network, piece.to(device), label).float().cpu().numpy()
                for piece in row.split(side, 3)
            ]
            for row in pixels.split(side, 2)
        ]
    )
    return heat / max(heat.max(), 1e-20)
