"""Training, as a job of the run lifecycle: fit the head, then fine-tune."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from transom.console import log
from transom.data.dataset import Sample
from transom.engine.devices import is_out_of_memory
from transom.engine.runs.folder import BEST, LAST
from transom.engine.runs.machine import hardware_name
from transom.engine.runs.ranks import Ranks
from transom.engine.runs.tensorboard import TensorBoardLog
from transom.engine.steps.job import RecipeJob
from transom.engine.steps.optimizer import evaluation_steps
from transom.engine.steps.stepper import Stepper
from transom.engine.training.deadline import LEAST_STEPS, Budget, plan_budget
from transom.engine.training.head_fit import Fitted, fit_head, in_precision
from transom.engine.training.pacing import Pace
from transom.engine.training.plan import TrainingPlan
from transom.engine.training.start import random_network
from transom.engine.training.validation import Scorer
from transom.engine.training.warm_start import starting_network
from transom.engine.training.writer import RunWriter, WriteReport
from transom.models.folder import read_weights
from transom.models.weights import load_whole
from transom.tasks.parts import Runner, Scores
from transom.tasks.parts.fitting import HeadFit


class Trainer(RecipeJob):
    title = "training"
    rate_mend = "a lower --lr"
    least_steps = LEAST_STEPS
    plan: TrainingPlan

    def __init__(
        self,
        plan: TrainingPlan,
        ranks: Ranks,
        write_report: WriteReport,
        as_result: Callable[[Scores, int], dict[str, Any]],
    ) -> None:
        super().__init__(plan, plan.recipe, ranks, plan.epoch_steps)
        self.write, self.as_result = RunWriter(plan, write_report), as_result
        self.board = TensorBoardLog(plan.folder.path, ranks.first and plan.running.tensorboard)
        self._budget: Budget | None = None  # of a run with `minutes`, unless it was resumed
        self._scoring_seconds = 0.0
        self._best_run: Runner | None = None
        self._start: dict[str, Tensor] = {}  # the weights of step 0, where the recipe has a `start_share`

    @property
    def memory_mend(self) -> str:
        smaller = (self.running.device_batch or 1) // 2
        first = f"--set device_batch={smaller}" if smaller else "--set grad_checkpointing=true"
        return f"run the command again with {first}, or start a new run with a smaller --image-size"

    def _as_recipe(self) -> dict[str, Any]:
        """The values of a recipe file that repeats the run."""
        return self.plan.subject() | self.record()["recipe"]

    def begin(self) -> None:
        plan, ranks = self.plan, self.ranks
        self._announce()
        network = self._network = starting_network(plan, ranks)
        fits = self.training.probe_images and not (plan.request.start.from_scratch and plan.objective.tunes)
        fit = plan.objective.head_fit(network, self.training.lr * self.training.probe_lr_scale) if fits else None
        if self.training.is_timed:
            self._budget = budget = ranks.from_first(lambda: self._plan_budget(network, fit))
            self.recipe = self.recipe.with_training(evaluations=max(1, budget.evaluations))
            self._decide(scored_images=budget.scored_images, quick_scoring=budget.quick)
        if plan.keeps_head:
            self._keep_if_best(network, self._scorer())
        if fit:
            fitted: Fitted = ranks.from_first(lambda: fit_head(plan, fit, self.skipped, self._budget))
            ranks.share_weights(network)
            if self._budget:
                self._decide(views=fitted.views, updates=fitted.totals)
        if self._budget and self._budget.evaluations:
            left = self._budget.tuning_left(self._budget.evaluations + self.training.blends + (not plan.keeps_head))
            self._start_pacing(ranks.gather(max(LEAST_STEPS, int(left / self._budget.step_seconds)))[0])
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
            self.write.model(BEST, network, self.progress)

    def resume(self, state: dict[str, Any]) -> None:
        self._announce()
        self._take_up(random_network(self.plan.task, self.recipe.options))
        self._load_state(state)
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
            self.batches, self._network = self.plan.micro_batches(self.ranks, self.running), self.stepper.result
        if self.ranks.first:
            self.write.recipe(self._as_recipe())

    def _seconds_for_steps(self) -> float:
        assert self._budget
        scorings = sum(each >= self.step for each in evaluation_steps(self.training, self.epoch_steps))
        return self._budget.ends_at - (scorings + self.training.blends) * self._scoring_seconds - time.monotonic()

    def _take_step(self) -> float:
        """Where memory runs out, the step is taken again in smaller parts."""
        while True:
            try:
                return super()._take_step()
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self.stepper.can_repeat and self.batches.largest > 1):
                    raise
            self._halve_device_batch()  # here, the error no longer holds the step's tensors

    def advance(self) -> float:
        rate, loss = self._rate(self.step), super().advance()
        if math.isfinite(loss):
            self.board.add("train", {"loss": loss, "lr": rate}, self.step)
        return loss

    def _halve_device_batch(self) -> None:
        smaller = self.batches.largest // 2
        log.warning("warning: %s ran out of memory, and now takes %d images at a time", self.ranks.device, smaller)
        self.running = self.running.model_copy(update={"device_batch": smaller})
        self.close_stream()
        self.batches = self.plan.micro_batches(self.ranks, self.running)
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
            self._decide(scored_images=validated.tried)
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
        pace = Pace(step_seconds, self.stepper.frozen_seconds() * self.batches.per_step, self._scoring_seconds)
        return pace.seconds_from(self.step, self.training, self.epoch_steps)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"start": self._start}

    def publish(self) -> None:
        state = self.progress
        if state.step and state.best_step == state.step:
            self.write.model(BEST, self._network, self.progress)
        self.write.model(LAST, self._network, self.progress)
        self.write.recipe(self._as_recipe())
        if not self.total or any(line["step"] for line in state.history):
            self.write.metrics(self.progress)
        if self.step < self.total:
            self.write.report(None, self._scorer().samples(), state, self._as_recipe())

    @torch.no_grad()
    def _try_blend(self, network: nn.Module, scorer: Scorer) -> None:
        """On few images, weights between the first and the last often beat both (Wortsman et al., 2022)."""
        log.info("trying weights between the first and the last")
        self._blend(network, self._start)
        self._keep_if_best(network, scorer)
        self.progress.history[-1]["start_share"] = self.training.start_share
        self.write.metrics(self.progress)

    def conclude(self) -> dict[str, Any]:
        state, network, scorer = self.progress, self._network.eval(), self._scorer(Ranks(self.ranks.device))
        if self._start:
            self._try_blend(network, scorer)
        if not self.total:
            self.publish()
        else:
            best = self.plan.folder.path / BEST
            load_whole(network, read_weights(best), best)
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
                self.write.model(BEST, network, self.progress)
            self.write.report(run, samples, state, self._as_recipe())
            return self.as_result(Scores(**state.best or {}), len(samples))

        with scorer.inferring(network):
            return self.skipped.around(report_on, scorer.samples())

    def close(self) -> None:
        super().close()
        self.board.close()
