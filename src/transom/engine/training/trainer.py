"""Training, as a job of the run lifecycle: fit the head, then fine-tune."""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor, nn

from transom.console import log
from transom.data.dataset import Sample
from transom.engine.devices import is_out_of_memory
from transom.engine.recipe import Paced, Training
from transom.engine.runs.folder import BEST, LAST, METRICS, RECIPE, REPORT
from transom.engine.runs.lifecycle import Job
from transom.engine.runs.machine import hardware_name
from transom.engine.runs.ranks import Ranks
from transom.engine.runs.tensorboard import TensorBoardLog
from transom.engine.training.deadline import LEAST_STEPS, Budget, Pacer, plan_budget
from transom.engine.training.head_fit import Fitted, fit_head, in_precision
from transom.engine.training.optimizer import evaluation_steps, learning_rate, total_steps
from transom.engine.training.pacing import Pace
from transom.engine.training.plan import TrainingPlan
from transom.engine.training.progress import Progress
from transom.engine.training.start import random_network
from transom.engine.training.stepper import Stepper
from transom.engine.training.validation import Scorer
from transom.engine.training.warm_start import starting_network
from transom.files import write_atomically
from transom.models.card import write_card
from transom.models.folder import read_spec, read_weights, write_folder
from transom.models.spec import Calibration
from transom.models.weights import load_whole
from transom.tasks.parts import Evaluator, Runner, Scores
from transom.tasks.parts.fitting import HeadFit
from transom.tasks.task import Task

# The page's path, the evaluator, the best model if the run is finished, the scored images, and the recipe's values.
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
        self.recipe = plan.recipe  # with `minutes`, it gains what the clock decides
        self.out, self.progress = plan.folder.path, Progress()
        self.board = TensorBoardLog(self.out, ranks.first and plan.running.tensorboard)
        self._budget: Budget | None = None  # a resumed run has none, and keeps its recorded schedule
        self._scoring_seconds = 0.0
        self._best_run: Runner | None = None
        self._start: dict[str, Tensor] = {}  # the weights of step 0, where the recipe has a `start_share`

    @property
    def training(self) -> Training:
        return self.recipe.training

    @property
    def step(self) -> int:
        return self.progress.step

    @property
    def total(self) -> int:
        return total_steps(self.training, self.epoch_steps)

    @property
    def memory_mend(self) -> str:
        smaller = (self.running.device_batch or 1) // 2
        first = f"--set device_batch={smaller}" if smaller else "--set grad_checkpointing=true"
        return f"run the command again with {first}, or start a new run with a smaller --image-size"

    def record(self) -> dict[str, Any]:
        return self.plan.record() | {"recipe": self.recipe.flat() | self.running.model_dump()}

    def _as_recipe(self) -> dict[str, Any]:
        """The values of a recipe file that repeats the run."""
        return self.plan.subject() | self.record()["recipe"]

    def _pace(self, **decided: Any) -> None:
        paced = (self.training.paced or Paced()).model_copy(update=decided)
        self.recipe = self.recipe.with_training(paced=paced, steps=paced.steps[-1][1])

    def begin(self) -> None:
        plan, ranks = self.plan, self.ranks
        self._announce()
        network = self._network = starting_network(plan, ranks)
        fits = self.training.probe_images and not (plan.request.start.from_scratch and plan.objective.tunes)
        fit = plan.objective.head_fit(network, self.training.lr * self.training.probe_lr_scale) if fits else None
        if self.training.is_timed:
            self._budget = budget = ranks.from_first(lambda: self._plan_budget(network, fit))
            self.recipe = self.recipe.with_training(evaluations=max(1, budget.evaluations))
            self._pace(scored_images=budget.scored_images, quick_scoring=budget.quick)
        if plan.keeps_head:
            self._keep_if_best(network, self._scorer())
        if fit:
            fitted: Fitted = ranks.from_first(lambda: fit_head(plan, fit, self.skipped, self._budget))
            ranks.share_weights(network)
            if self._budget:
                self._pace(views=fitted.views, updates=fitted.totals)
        if self._budget and self._budget.evaluations:
            left = self._budget.tuning_left(self._budget.evaluations + self.training.blends + (not plan.keeps_head))
            self._pace(steps=[(0, ranks.gather(max(LEAST_STEPS, int(left / self._budget.step_seconds)))[0])])
            self._pacer = Pacer(self._budget.slack)
        if not plan.keeps_head or (fit and not self.total):
            self._keep_if_best(network, self._scorer())
        if self.training.blends and self.total:
            self._start = {name: x.detach().to("cpu", copy=True) for name, x in network.named_parameters()}
        self._take_up(network)

    def _plan_budget(self, network: nn.Module, fit: HeadFit[Any] | None) -> Budget:
        with in_precision(network, self.running.probe_precision):
            return self.skipped.around(lambda samples: plan_budget(self.plan, network, fit, samples), self.plan.samples)

    def _keep_if_best(self, network: nn.Module, scorer: Scorer) -> None:
        before = self.progress.best
        self._score(network, scorer)
        if self.ranks.first and self.progress.best is not before:
            self._write_model(BEST, network)

    def resume(self, state: dict[str, Any]) -> None:
        self._announce()
        self._take_up(random_network(self.plan.task, self.recipe.options))
        self.stepper.load_state_dict(state)
        self.progress = Progress(**state["progress"])
        self._start = state.get("start", {})

    def _announce(self) -> None:
        plan, training = self.plan, self.training
        length = (
            f"{training.minutes:g} minutes" if training.is_timed else f"{self.total} steps of {training.batch_size}"
        )
        what = f"{plan.request.start.name}, {plan.task.name}: {len(plan.samples)} images"
        log.info("%s, %s, %s on %s", what, length, self.running.precision, hardware_name(self.ranks.device))

    def _take_up(self, network: nn.Module) -> None:
        if self.total:
            self.stepper = Stepper(self.plan.objective, network, self.recipe, self.running, self.ranks)
            self._batches, self._network = self.plan.micro_batches(self.ranks, self.running), self.stepper.result
        if self.ranks.first:
            self._write_recipe()

    def _write_recipe(self) -> None:
        recipe = yaml.safe_dump(self._as_recipe(), sort_keys=False, default_flow_style=None)
        write_atomically(self.out / RECIPE, recipe.encode())

    def _rate(self, step: int) -> float:
        return learning_rate(self.training, step, self.epoch_steps)

    def advance(self) -> float:
        started, state = time.monotonic(), self.progress
        while (loss := self._try_step()) is None:
            self._halve_device_batch()
        state.step += 1
        if math.isfinite(loss):
            state.note_loss(loss, self.total)
            self.board.add("train", {"loss": loss, "lr": self._rate(state.step - 1)}, state.step)
        if self._budget and self.training.paced:
            scorings = sum(each >= self.step for each in evaluation_steps(self.training, self.epoch_steps))
            left = self._budget.ends_at - (scorings + self.training.blends) * self._scoring_seconds - time.monotonic()
            total = self._pacer.total(self.step, time.monotonic() - started, self.total, left, (LEAST_STEPS, math.inf))
            if (total := self.ranks.gather(total)[0]) != self.total:
                self._pace(steps=[*self.training.paced.steps, (self.step, total)])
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
        self.running = self.running.model_copy(update={"device_batch": smaller})
        self.close_stream()
        self._batches = self.plan.micro_batches(self.ranks, self.running)
        self.stepper.forget_maps()
        torch.cuda.empty_cache()

    def review(self, stopping: Callable[[], bool]) -> bool:
        is_due = self.step in evaluation_steps(self.training, self.epoch_steps)
        is_scored = any(line["step"] == self.step for line in self.progress.history[-1:])
        return is_due and not is_scored and self._score(self._network, self._scorer(), stopping)

    def _scorer(self, ranks: Ranks | None = None) -> Scorer:
        return Scorer(self.plan, ranks or self.ranks, self.skipped, self.training.paced)

    def _score(self, network: nn.Module, scorer: Scorer, stopping: Callable[[], bool] = lambda: False) -> bool:
        started, state, key = time.monotonic(), self.progress, self.plan.task.score_key
        # The first scoring of a timed run fixes how many images all of them take.
        until = started + self._budget.longest_scoring if self._budget and not state.history else math.inf
        to_beat, run = state.best["metrics"].get(key, -math.inf) if state.best else -math.inf, scorer.runner(network)
        with scorer.inferring(network):
            validated = scorer.validate(run, to_beat, until, stopping)
        if validated is None:
            return False
        if until < math.inf:
            self._pace(scored_images=validated.tried)
        self._scoring_seconds, metrics = time.monotonic() - started, validated.scores.metrics
        line = {"step": state.step, "epoch": state.step / self.epoch_steps, "loss": state.take_mean_loss()}
        line |= {"lr": self._rate(state.step - 1) if state.step else 0.0, "images": validated.images}
        state.history.append(line | metrics)
        state.calibration = validated.calibration.model_dump()
        if metrics.get(key, -math.inf) >= to_beat:
            state.best, state.best_step, self._best_run = asdict(validated.scores), state.step, run
        self.board.add("val", metrics, state.step)
        shown_loss = "" if line["loss"] is None else f"loss {line['loss']:.3f}, "
        if key in metrics:
            log.info("epoch %.4g: %s%s %.2f", line["epoch"], shown_loss, key, metrics[key])
        return True

    def seconds_left(self, step_seconds: float) -> float:
        pace = Pace(step_seconds, self.stepper.frozen_seconds() * self._batches.per_step, self._scoring_seconds)
        return pace.seconds_from(self.step, self.training, self.epoch_steps)

    def state_dict(self) -> dict[str, Any]:
        return self.stepper.state_dict() | {"progress": asdict(self.progress), "start": self._start}

    def _write_model(self, name: str, network: nn.Module) -> None:
        spec, calibration = self.plan.task.spec, self.progress.calibration
        spec = spec.model_copy(update={"calibration": Calibration(**calibration)}) if calibration else spec
        write_folder(self.out / name, spec, network.state_dict())
        line = self.progress.history[-1] if self.progress.history else {}
        write_card(self.out / name, spec, self.plan.story(), line if line.get("step") == self.step else {})

    def _report(self, task: Task, run: Runner | None, samples: Sequence[Sample]) -> None:
        evaluator = task.evaluator(self.plan.objective.mapping)
        self.write_report(self.out / REPORT, evaluator, run, samples, self.progress, self._as_recipe())

    def _write_metrics(self) -> None:
        lines = (json.dumps(line) + "\n" for line in self.progress.history)
        write_atomically(self.out / METRICS, "".join(lines).encode())

    def publish(self) -> None:
        state = self.progress
        if state.step and state.best_step == state.step:
            self._write_model(BEST, self._network)
        self._write_model(LAST, self._network)
        self._write_recipe()
        if not self.total or any(line["step"] for line in state.history):
            self._write_metrics()
        if self.step < self.total:
            self._report(self.plan.task, None, self._scorer().samples())

    @torch.no_grad()
    def _try_blend(self, network: nn.Module, scorer: Scorer) -> None:
        """On few images, weights between the first and the last often beat both (Wortsman et al., 2022)."""
        log.info("trying weights between the first and the last")
        for name, parameter in network.named_parameters():
            parameter.lerp_(self._start[name].to(parameter.device), self.training.start_share)
        self._keep_if_best(network, scorer)
        self.progress.history[-1]["start_share"] = self.training.start_share
        self._write_metrics()

    def conclude(self) -> dict[str, Any]:
        state, network, scorer = self.progress, self._network.eval(), self._scorer(Ranks(self.ranks.device))
        if self._start:
            self._try_blend(network, scorer)
        if not self.total:
            self.publish()
        else:
            load_whole(network, read_weights(self.out / BEST), self.out / BEST)
        scored = next(line["images"] for line in state.history if line["step"] == state.best_step)
        run = self._best_run or scorer.runner(network)
        if gain := state.gain_in_words(self.plan.task.score_key):
            log.info("%s", gain)
        if scorer.count < (images := len(self.plan.validation)):
            log.info("there was time to score %d of the %d validation images; `eval` scores all", scorer.count, images)

        def report_on(samples: Sequence[Sample]) -> dict[str, Any]:
            # Some may have been lost after the best model was scored.
            if len(samples) != scored and (validated := scorer.validate(run)):
                state.best, state.calibration = asdict(validated.scores), validated.calibration.model_dump()
                self._write_model(BEST, network)
            self._report(Task(read_spec(self.out / BEST)), run, samples)
            return self.as_result(Scores(**state.best or {}), len(samples))

        with scorer.inferring(network):
            return self.skipped.around(report_on, scorer.samples())

    def close(self) -> None:
        super().close()
        self.board.close()
