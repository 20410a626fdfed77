"""A job whose steps follow a recipe."""

import math
import time
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from transom.engine.recipe import Paced, Recipe, Training
from transom.engine.runs.lifecycle import Job, Plan
from transom.engine.runs.loader import MicroBatches
from transom.engine.runs.ranks import Ranks
from transom.engine.steps.optimizer import learning_rate, total_steps
from transom.engine.steps.pacer import Pacer
from transom.engine.steps.progress import Progress
from transom.engine.steps.stepper import Stepper


class RecipeJob(Job):
    least_steps: int  # that the clock may leave it
    stepper: Stepper
    batches: MicroBatches

    def __init__(self, plan: Plan, recipe: Recipe, ranks: Ranks, epoch_steps: int) -> None:
        super().__init__(plan, ranks, epoch_steps)
        self.recipe = recipe  # with `minutes`, it gains what the clock decides
        self.progress = Progress()
        self._pacer: Pacer | None = None  # a resumed run has none, and keeps its recorded schedule

    @property
    def training(self) -> Training:
        return self.recipe.training

    @property
    def step(self) -> int:
        return self.progress.step

    @property
    def total(self) -> int:
        return total_steps(self.training, self.epoch_steps)

    def record(self) -> dict[str, Any]:
        return self.plan.record() | {"recipe": self.recipe.flat() | self.running.model_dump()}

    def state_dict(self) -> dict[str, Any]:
        return self.stepper.state_dict() | {"progress": asdict(self.progress)}

    def _load_state(self, state: dict[str, Any]) -> None:
        self.stepper.load_state_dict(state)
        self.progress = Progress(**state["progress"])

    def _rate(self, step: int) -> float:
        return learning_rate(self.training, step, self.epoch_steps)

    @torch.no_grad()
    def _blend(self, network: nn.Module, start: Mapping[str, Tensor]) -> None:
        """Take the weights back towards `start`, by the recipe's `start_share`."""
        for name, parameter in network.named_parameters():
            parameter.lerp_(start[name].to(parameter.device), self.training.start_share)

    def _decide(self, **decided: Any) -> None:
        """Record what the clock decided."""
        paced = (self.training.paced or Paced()).model_copy(update=decided)
        self.recipe = self.recipe.with_training(paced=paced, steps=paced.steps[-1][1])

    def _start_pacing(self, guessed_steps: int) -> None:
        self._decide(steps=[(0, guessed_steps)])
        self._pacer = Pacer(self.training)

    @abstractmethod
    def _seconds_for_steps(self) -> float:
        """Those that are left of a run with `minutes`."""

    def _take_step(self) -> float:
        return self.stepper.step(self.step, self.stream(self.batches), self.batches.per_step, self._rate(self.step))

    def advance(self) -> float:
        started, loss = time.monotonic(), self._take_step()
        self.progress.step += 1
        if math.isfinite(loss):
            self.progress.note_loss(loss, self.total)
        if self._pacer and self.training.paced:
            seconds, limits = time.monotonic() - started, (self.least_steps, math.inf)
            total = self._pacer.total(self.step, seconds, self.total, self._seconds_for_steps(), limits)
            if (total := self.ranks.gather(total)[0]) != self.total:
                self._decide(steps=[*self.training.paced.steps, (self.step, total)])
                self.close_stream()  # it ends at the old total
        return loss
