"""One optimiser step: accumulation, mixed precision, clipping and the moving average."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from statistics import fmean
from typing import Any

import torch
import torch.distributed as dist
from timm.utils import ModelEmaV3
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from transom.backbones.protocol import Backbone, Stages, backbone_of
from transom.engine.recipe import Recipe, Running
from transom.engine.runs.loader import NETWORK, MicroBatch
from transom.engine.runs.ranks import Ranks
from transom.engine.steps.cache import CachedBackbone
from transom.engine.steps.optimizer import build_optimizers
from transom.fast import autocast
from transom.tasks.parts import Objective
from transom.tasks.pixels import seed_everything


class _Compiled:
    """Only the backbone is compiled: the heads' data-dependent steps would break the graph."""

    def __init__(self, backbone: Backbone) -> None:
        self.classify, self.forward_stages = torch.compile(backbone.forward), torch.compile(backbone.forward_stages)

    def __call__(self, images: Tensor) -> Tensor:
        return self.classify(images)


class _Loss(nn.Module):
    """What ranks train together: they exchange the gradients of a module that they call."""

    def __init__(self, objective: Objective, network: nn.Module) -> None:
        super().__init__()
        self.objective, self.network = objective, network

    def forward(self, backbone: Stages, batch: Any) -> Tensor:
        return self.objective.loss(self.network, backbone, batch)


class Stepper:
    def __init__(
        self, objective: Objective, network: nn.Module, recipe: Recipe, running: Running, ranks: Ranks
    ) -> None:
        self.recipe, self.precision, self.ranks = recipe, running.precision, ranks
        self.network, training = network.to(ranks.device), recipe.training
        self.average = ModelEmaV3(network).requires_grad_(False) if training.ema else None
        backbone = backbone_of(network)
        backbone.set_grad_checkpointing(running.grad_checkpointing)
        self.frozen = nn.ModuleList(backbone.early_layers(training.frozen_stages)).requires_grad_(False)
        if training.frozen_statistics:
            self.frozen.extend(each for each in backbone.modules() if isinstance(each, nn.BatchNorm2d))
        caches = training.cached_epochs and training.frozen_stages in backbone.resumes_after
        self.cache = CachedBackbone(network, training.frozen_stages) if caches else None
        self.backbone = self.cache or (_Compiled(backbone) if running.compile else backbone)
        self.optimizers = build_optimizers(network, training)
        self.scaler = torch.amp.GradScaler(ranks.device.type, enabled=self.precision == "fp16")
        # Ranks may cut a step into different numbers of passes, so a pass must exchange nothing of its own.
        loss = _Loss(objective, network)
        self.parallel = DistributedDataParallel(loss, broadcast_buffers=False) if ranks.count > 1 else loss
        self._shares_statistics = ranks.count > 1 and any(isinstance(m, nn.BatchNorm2d) for m in network.modules())
        self.can_repeat = False  # after `step` has raised: whether this rank can take it again on its own

    @property
    def result(self) -> nn.Module:
        """The weights to evaluate and to hand out."""
        return self.network if self.average is None else self.average.module

    def frozen_seconds(self) -> float:
        """What the cache saves on a micro-batch that it holds."""
        return fmean(self.cache.seconds) if self.cache and self.cache.seconds else 0.0

    def forget_maps(self) -> None:
        if self.cache:
            self.cache.maps.clear()

    def step(self, index: int, batches: Iterator[MicroBatch], count: int, lr: float) -> float:
        """Train on the next `count` micro-batches, and give the loss over all ranks.

        A step whose loss or gradient is not finite changes nothing, and nor does one that fails in its passes.
        """
        buffers, applied = [buffer.clone() for buffer in self.network.buffers()], False
        try:
            total = self.accumulate(index, batches, count)
            if self.ranks.count > 1:
                dist.all_reduce(total)
            for optimizer in self.optimizers.values():
                self.scaler.unscale_(optimizer)
            norm = nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.training.clip or math.inf)
            loss, size = torch.stack([total, norm]).tolist()
            if not (math.isfinite(size) or self.scaler.is_enabled()):  # in fp16, overflows only lower the scale
                loss = math.nan
            if applied := math.isfinite(loss) and math.isfinite(size):
                self._apply(index, lr)
            self.scaler.update()
            return loss
        finally:
            self.network.zero_grad()
            if not applied:
                for buffer, before in zip(self.network.buffers(), buffers, strict=True):
                    buffer.copy_(before)

    def accumulate(self, index: int, batches: Iterator[MicroBatch], count: int) -> Tensor:
        """Add up the gradients, and give this rank's part of the loss. Nothing here waits for the device."""
        ranks, total = self.ranks, torch.zeros((), device=self.ranks.device)
        self.parallel.train()
        self.frozen.eval()
        self.can_repeat = not self._shares_statistics
        for part in range(count):
            micro_batch, exchanges = next(batches), ranks.count > 1 and part == count - 1
            seed_everything(self.recipe.training.seed, NETWORK, index, ranks.index, part)
            if ranks.device.type in ("cuda", "mps"):
                torch.get_device_module(ranks.device).manual_seed(torch.initial_seed())
            holds_back = isinstance(self.parallel, DistributedDataParallel) and not exchanges
            with self.parallel.no_sync() if holds_back else nullcontext():  # type: ignore[operator]
                share = self._loss(micro_batch) * (micro_batch.images / self.recipe.training.batch_size)
                self.can_repeat &= not exchanges
                self.scaler.scale(share * ranks.count).backward()  # the ranks' gradients get averaged
            total += share.detach()
        self.can_repeat = False
        return total

    def _loss(self, micro_batch: MicroBatch) -> Tensor:
        device = self.ranks.device
        batch = tree_map_only(Tensor, lambda x: x.to(device, non_blocking=device.type == "cuda"), micro_batch.batch)
        if self.cache:
            self.cache.key = micro_batch.key
        with autocast(device, self.precision):
            return self.parallel(self.backbone, batch)

    def _apply(self, index: int, lr: float) -> None:
        for optimizer in self.optimizers.values():
            for group in optimizer.param_groups:
                group["lr"] = lr * group["scale"]
            optimizer.step()
        if self.average is not None:
            self.average.decay = min(self.recipe.training.ema or 0, (1 + index) / (10 + index))  # forget the start
            self.average.update(self.network)

    def _parts(self) -> dict[str, Any]:
        parts = {"network": self.network, "scaler": self.scaler, **self.optimizers}
        return parts if self.average is None else parts | {"average": self.average.module}

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # a run that was not in fp16 has no scaler to restore
                part.load_state_dict(state[name])
