"""Training, as a job of the run lifecycle."""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import nn

from transom.console import log
from transom.data.dataset import Sample
from transom.engine.devices import is_out_of_memory
from transom.engine.runs.folder import BEST, LAST, METRICS, RECIPE, REPORT
from transom.engine.runs.lifecycle import Job
from transom.engine.runs.machine import hardware_name
from transom.engine.runs.ranks import Ranks
from transom.engine.training.optimizer import evaluation_steps, learning_rate, total_steps
from transom.engine.training.pacing import Pace, fit_to_minutes, with_schedule
from transom.engine.training.plan import TrainingPlan
from transom.engine.training.start import random_network
from transom.engine.training.stepper import Stepper
from transom.engine.training.tensorboard import TensorBoardLog
from transom.engine.training.validation import uncompiled, validate
from transom.engine.training.warm_start import starting_network
from transom.files import write_atomically
from transom.models.folder import read_spec, read_weights, write_folder
from transom.models.spec import Calibration
from transom.models.weights import load_whole
from transom.tasks.parts import Evaluator, Runner, Scores
from transom.tasks.task import Task

_LOSS_POINTS = 200


@dataclass
class Progress:
    step: int = 0
    loss_sum: float = 0.0  # since the last evaluation
    loss_steps: int = 0
    losses: list[tuple[int, float]] = field(default_factory=list)  # the report's curve
    recent: list[float] = field(default_factory=list)  # since that curve's last point
    history: list[dict[str, Any]] = field(default_factory=list)
    best_step: int = 0
    best: dict[str, Any] | None = None  # the best model's `Scores`
    calibration: dict[str, Any] | None = None  # from the last evaluation


# The page's path, the evaluator, the best model if the run is finished, the validation images, and the recipe's values.
WriteReport = Callable[[Path, Evaluator, Runner | None, Sequence[Sample], Progress, dict[str, Any]], None]


class Trainer(Job):
    title = "training"
    rate_mend = "a lower --lr"
    plan: TrainingPlan
    stepper: Stepper

    def __init__(
        self,
        plan: TrainingPlan,
        ranks: Ranks,
        write_report: WriteReport,
        as_result: Callable[[Scores, int], dict[str, Any]],
    ) -> None:
        super().__init__(plan, ranks, plan.epoch_steps)
        self.write_report, self.as_result = write_report, as_result
        self.out, self.progress = plan.folder.path, Progress()
        self.board = TensorBoardLog(self.out, ranks.first and plan.running.tensorboard)
        self._scoring_seconds = 0.0

    @property
    def step(self) -> int:
        return self.progress.step

    @property
    def total(self) -> int:
        return total_steps(self.plan.recipe.training, self.epoch_steps)

    @property
    def memory_mend(self) -> str:
        smaller = (self.plan.running.device_batch or 1) // 2
        first = f"--set device_batch={smaller}" if smaller else "--set grad_checkpointing=true"
        return f"run the command again with {first}, or start a new run with a smaller --image-size"

    def begin(self) -> None:
        plan = self.plan
        self._announce()
        network = starting_network(plan, self.ranks, self.skipped)
        self._score(network)
        if self.ranks.first:
            self._write_model(BEST, network)
        recipe = plan.recipe
        if not self.total:
            recipe = fit_to_minutes(plan, network, self._scoring_seconds, self.ranks, self.skipped)
        self.plan = replace(plan, recipe=with_schedule(plan, recipe, network))
        self._take_up(network)

    def resume(self, state: dict[str, Any]) -> None:
        self._announce()
        self._take_up(random_network(self.plan.task, self.plan.recipe.options))
        self.stepper.load_state_dict(state)
        self.progress = Progress(**state["progress"])

    def _announce(self) -> None:
        plan, steps = self.plan, f"{self.total} steps" if self.total else "steps"
        what = f"{plan.request.start.name}, {plan.task.name}: {len(plan.samples)} images"
        where = f"{plan.running.precision} on {hardware_name(self.ranks.device)}"
        log.info("%s, %s of %d, %s", what, steps, plan.recipe.training.batch_size, where)

    def _take_up(self, network: nn.Module) -> None:
        plan = self.plan
        self.stepper = Stepper(plan.objective, network, plan.recipe, plan.running, self.ranks)
        self._batches = plan.micro_batches(self.ranks)
        self._scored_at = evaluation_steps(plan.recipe.training, self.epoch_steps)
        if self.ranks.first:
            recipe = yaml.safe_dump(plan.as_recipe(), sort_keys=False, default_flow_style=None)
            write_atomically(self.out / RECIPE, recipe.encode())

    def _rate(self, step: int) -> float:
        return learning_rate(self.plan.recipe.training, step, self.epoch_steps)

    def advance(self) -> float:
        while (loss := self._try_step()) is None:
            self._halve_device_batch()
        state = self.progress
        state.step += 1
        if math.isfinite(loss):
            self._note_loss(loss)
        return loss

    def _try_step(self) -> float | None:
        """The loss, or `None` where the step ran out of memory and can be taken again in smaller parts."""
        batches = self._batches
        try:
            return self.stepper.step(self.step, self.stream(batches), batches.per_step, self._rate(self.step))
        except RuntimeError as error:
            if is_out_of_memory(error) and self.stepper.can_repeat and batches.largest > 1:
                return None
            raise

    def _halve_device_batch(self) -> None:
        smaller = self._batches.largest // 2
        log.warning("warning: %s ran out of memory, and now takes %d images at a time", self.ranks.device, smaller)
        self.plan = replace(self.plan, running=self.plan.running.model_copy(update={"device_batch": smaller}))
        self.close_stream()
        self._batches = self.plan.micro_batches(self.ranks)
        self.stepper.forget_maps()
        torch.cuda.empty_cache()

    def _note_loss(self, loss: float) -> None:
        state = self.progress
        if state.history and state.history[0]["loss"] is None:
            state.history[0]["loss"] = loss  # the first batch met the weights of step 0
        state.loss_sum, state.loss_steps = state.loss_sum + loss, state.loss_steps + 1
        state.recent.append(loss)
        if state.step % math.ceil(self.total / _LOSS_POINTS) == 0:
            state.losses.append((state.step, sum(state.recent) / len(state.recent)))
            state.recent.clear()
        self.board.add("train", {"loss": loss, "lr": self._rate(state.step - 1)}, state.step)

    def review(self, stopping: Callable[[], bool]) -> bool:
        is_scored = any(line["step"] == self.step for line in self.progress.history[-1:])
        return self.step in self._scored_at and not is_scored and self._score(self.stepper.result, stopping)

    def _score(self, network: nn.Module, stopping: Callable[[], bool] = lambda: False) -> bool:
        started, state, key = time.monotonic(), self.progress, self.plan.task.score_key
        if (validated := validate(self.plan, network, self.ranks, self.skipped, stopping)) is None:
            return False
        self._scoring_seconds, metrics = time.monotonic() - started, validated.scores.metrics
        loss = state.loss_sum / state.loss_steps if state.loss_steps else None
        line = {"step": state.step, "epoch": state.step / self.epoch_steps, "loss": loss}
        line |= {"lr": self._rate(state.step - 1) if state.step else 0.0, "images": validated.images}
        state.history.append(line | metrics)
        state.loss_sum, state.loss_steps, state.calibration = 0.0, 0, validated.calibration.model_dump()
        if state.best is None or metrics[key] >= state.best["metrics"][key]:
            state.best, state.best_step = asdict(validated.scores), state.step
        self.board.add("val", metrics, state.step)
        shown_loss = "" if loss is None else f"loss {loss:.3f}, "
        log.info("epoch %.4g: %s%s %.2f", line["epoch"], shown_loss, key, metrics[key])
        return True

    def seconds_left(self, step_seconds: float) -> float:
        pace = Pace(step_seconds, self.stepper.frozen_seconds() * self._batches.per_step, self._scoring_seconds)
        return pace.seconds_from(self.step, self.plan.recipe.training, self.epoch_steps)

    def state_dict(self) -> dict[str, Any]:
        return self.stepper.state_dict() | {"progress": asdict(self.progress)}

    def _write_model(self, name: str, network: nn.Module) -> None:
        spec, calibration = self.plan.task.spec, self.progress.calibration
        spec = spec.model_copy(update={"calibration": Calibration(**calibration)}) if calibration else spec
        write_folder(self.out / name, spec, network.state_dict())

    def _report(self, task: Task, run: Runner | None, samples: Sequence[Sample]) -> None:
        plan = self.plan
        self.write_report(
            self.out / REPORT, task.evaluator(plan.objective.mapping), run, samples, self.progress, plan.as_recipe()
        )

    def publish(self) -> None:
        state = self.progress
        if state.best_step == state.step:
            self._write_model(BEST, self.stepper.result)
        self._write_model(LAST, self.stepper.result)
        if any(line["step"] for line in state.history):
            write_atomically(self.out / METRICS, "".join(json.dumps(line) + "\n" for line in state.history).encode())
        self._report(self.plan.task, None, self.plan.validation)

    def conclude(self) -> dict[str, Any]:
        state, network = self.progress, self.stepper.result.eval()
        load_whole(network, read_weights(self.out / BEST), self.out / BEST)
        scored = next(line["images"] for line in state.history if line["step"] == state.best_step)
        if not state.best_step:
            log.info("no evaluation beat step 0, so the model that this run started from is kept")

        def report_on(samples: Sequence[Sample]) -> dict[str, Any]:
            if len(samples) != scored:  # some were lost after the best model was scored
                self._rescore_best(network)
            task = Task(read_spec(self.out / BEST))
            with uncompiled(self.plan.running):
                self._report(task, task.predictor.runner(network), samples)
            return self.as_result(Scores(**state.best or {}), len(samples))

        return self.skipped.around(report_on, self.plan.validation)

    def _rescore_best(self, network: nn.Module) -> None:
        if validated := validate(self.plan, network, Ranks(self.ranks.device), self.skipped):
            self.progress.best, self.progress.calibration = asdict(validated.scores), validated.calibration.model_dump()
            self._write_model(BEST, network)

    def close(self) -> None:
        super().close()
        self.board.close()
