"""One optimiser step: accumulation, mixed precision, clipping and the moving average."""

import copy
import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, send_to_device
from torch import nn

from transom.engine.devices import autocast
from transom.engine.loader import NETWORK
from transom.engine.optimizer import build_optimizer
from transom.engine.recipe import Recipe
from transom.tasks.base import Task
from transom.tasks.pixels import seed_everything


class Stepper:
    def __init__(self, task: Task, network: nn.Module, recipe: Recipe, accelerator: Accelerator) -> None:
        self.task, self.recipe, self.accelerator = task, recipe, accelerator
        self.network = network.to(accelerator.device)
        self.average = copy.deepcopy(network).requires_grad_(False) if recipe.training.ema else None
        backbone = task.backbone_of(network)
        backbone.set_grad_checkpointing(recipe.running.grad_checkpointing)
        if recipe.running.compile:  # the heads' data-dependent steps would only break the graph
            backbone.forward_stages = torch.compile(backbone.forward_stages)  # type: ignore[method-assign]
        self.optimizer = build_optimizer(network, backbone, recipe.training)
        self.scaler = torch.amp.GradScaler(accelerator.device.type, enabled=recipe.running.precision == "fp16")
        self.parallel = accelerator.prepare_model(network)

    @property
    def result(self) -> nn.Module:
        """The weights to evaluate and to hand out."""
        return self.network if self.average is None else self.average

    def share_weights(self) -> None:
        """Make every rank's weights, and their average, equal to the first rank's weights."""
        broadcast([parameter.data for parameter in self.network.parameters()])
        if self.average is not None:
            self.average.load_state_dict(self.network.state_dict())

    def step(self, index: int, pieces: Iterator[tuple[int, Any]], count: int, lr: float) -> float:
        """Train on the next `count` pieces, and return the loss over all ranks. A non-finite step changes nothing."""
        buffers = [buffer.clone() for buffer in self.network.buffers()]
        loss = self.accelerator.reduce(self._accumulate(index, pieces, count), "sum").item()
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.training.clip or math.inf)
        if not (self.scaler.is_enabled() or norm.isfinite()):  # with fp16, an overflow is the scaler's to handle
            loss = math.nan
        if math.isfinite(loss):
            for group in self.optimizer.param_groups:
                group["lr"] = lr * group["scale"]
            self.scaler.step(self.optimizer)
            self._update_average(index)
        else:
            for buffer, before in zip(self.network.buffers(), buffers, strict=True):
                buffer.copy_(before)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss

    def _accumulate(self, index: int, pieces: Iterator[tuple[int, Any]], count: int) -> torch.Tensor:
        accelerator, training = self.accelerator, self.recipe.training
        total = torch.zeros((), device=accelerator.device)
        self.parallel.train()
        for piece in range(count):
            images, batch = next(pieces)
            seed_everything(training.seed, NETWORK, index, accelerator.process_index, piece)
            if accelerator.device.type != "cpu":
                torch.get_device_module(accelerator.device).manual_seed(torch.initial_seed())
            with nullcontext() if piece == count - 1 else accelerator.no_sync(self.parallel):
                with autocast(accelerator.device, self.recipe.running.precision):
                    batch = send_to_device(batch, accelerator.device, non_blocking=accelerator.device.type == "cuda")
                    share = self.task.loss(self.parallel, batch, self.recipe.settings) * (images / training.batch_size)
                self.scaler.scale(share * accelerator.num_processes).backward()  # the ranks' gradients get averaged
            total += share.detach()
        return total

    @torch.no_grad()
    def _update_average(self, index: int) -> None:
        if self.average is not None:
            decay = min(self.recipe.training.ema or 0, (1 + index) / (10 + index))  # forget the start early on
            for kept, new in zip(self.average.state_dict().values(), self.network.state_dict().values(), strict=True):
                kept.copy_(kept.lerp(new, 1 - decay) if kept.is_floating_point() else new)

    def _parts(self) -> dict[str, Any]:
        parts = {"network": self.network, "average": self.average, "optimizer": self.optimizer, "scaler": self.scaler}
        return {name: part for name, part in parts.items() if part is not None}

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # a run that was not in fp16 has no scaler to restore
                part.load_state_dict(state[name])
