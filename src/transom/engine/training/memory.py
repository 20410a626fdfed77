"""How many images a device can train on at a time, counted on the meta device."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from transom.backbones.protocol import backbone_of
from transom.engine.recipe import Recipe, Running
from transom.engine.training.start import random_network
from transom.tasks.task import Task

GIB = 1 << 30
_CPU_MEMORY = 6 * GIB  # fixed, so that a run is the same on every host; a CPU gains nothing from larger batches
_USABLE = 0.85  # the rest goes to the driver, and to the allocator's gaps
_WEIGHT_COPIES = 6  # with gradients, AdamW's two moments, and the average or the buckets that ranks exchange
_IN_FLIGHT = 1.5  # for the loss, and for gradients and workspaces during the backward pass
_MIXED_SHARE = 0.7  # under autocast, the stream and the norms stay in fp32
_AMPLE_BYTES_A_PIXEL = 8192  # a device with this much for a batch needs no counting


class MemoryNeed(NamedTuple):
    fixed: float
    an_image: float


def device_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return torch.mps.recommended_max_memory() if device.type == "mps" else _CPU_MEMORY


@torch.enable_grad()
def memory_need(task: Task, recipe: Recipe, running: Running, shape: tuple[int, int]) -> MemoryNeed:
    """The bytes of a training step on images of `shape`, from the tensors that the backward pass keeps."""
    with torch.device("meta"):
        network = random_network(task, recipe.options).train()
    backbone = backbone_of(network)
    backbone.set_grad_checkpointing(running.grad_checkpointing)
    nn.ModuleList(backbone.early_layers(recipe.training.frozen_stages)).requires_grad_(False)
    weights, kept = {parameter.untyped_storage() for parameter in network.parameters()}, set()

    def keep(x: Tensor) -> Tensor:
        kept.add(x.untyped_storage())
        return x

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        task.predictor.run_counted_layers(network, torch.empty(1, 3, *shape, device="meta"))
    activations = sum(storage.nbytes() for storage in kept - weights)
    return MemoryNeed(
        _WEIGHT_COPIES * sum(storage.nbytes() for storage in weights),
        activations * _IN_FLIGHT * (1 if running.precision == "fp32" else _MIXED_SHARE),
    )


def fitting_batch(task: Task, recipe: Recipe, running: Running, shape: tuple[int, int], share: int, memory: int) -> int:
    """How many of its `share` of a batch a device with `memory` bytes takes at a time. It is at least one."""
    if share == 1 or share * shape[0] * shape[1] * _AMPLE_BYTES_A_PIXEL <= memory:
        return share
    need = memory_need(task, recipe, running, shape)
    return max(1, min(share, int((_USABLE * memory - need.fixed) / need.an_image)))
