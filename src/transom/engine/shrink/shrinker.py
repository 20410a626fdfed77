"""Shrinking, as a job of the run lifecycle: cut, distil, and fit the thresholds."""

import itertools
import random
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from transom.console import log
from transom.data.dataset import Sample
from transom.data.sampler import Sampler
from transom.engine.runs.folder import BEST, LAST
from transom.engine.runs.loader import HEAD_FIT, MicroBatches
from transom.engine.runs.machine import hardware_name
from transom.engine.runs.ranks import Ranks
from transom.engine.shrink.answers import has_thresholds, matching_calibration
from transom.engine.shrink.budget import Allowance, calibrated_images, last_views, plan_budget, tried_images
from transom.engine.shrink.classifier import refit_classifier
from transom.engine.shrink.cut.cutter import Cutter, blank
from transom.engine.shrink.distillation import Distillation
from transom.engine.shrink.plan import Member, ShrinkPlan
from transom.engine.steps.job import RecipeJob
from transom.engine.steps.progress import Progress
from transom.engine.steps.stepper import Stepper
from transom.engine.training.head_fit import in_precision, varied_order
from transom.models.card import write_card
from transom.models.folder import read_weights, write_folder
from transom.models.pretrained import named_spec
from transom.models.spec import ModelSpec, Seen
from transom.tasks.pixels import seed_everything

CUT = "cut"  # the folder of the student as it was before distilling

# From the plan, the images to score, the course of the steps and the recipe's values, to the run's result.
Assess = Callable[[ShrinkPlan, Sequence[Sample], Progress, dict[str, Any]], dict[str, Any]]


class Shrinker(RecipeJob):
    title = "distilling"
    rate_mend = "a lower --set lr"
    least_steps = 8
    plan: ShrinkPlan

    def __init__(self, plan: ShrinkPlan, ranks: Ranks, assess: Assess) -> None:
        super().__init__(plan, plan.recipe, ranks, plan.epoch_steps)
        self.assess, self.out = assess, plan.folder.path

    @property
    def memory_mend(self) -> str:
        return "start a new run with a smaller --set views, or --set device_batch"

    def _varied(self) -> list[Sample]:
        return varied_order(self.plan.samples, self.training.seed)

    def _views(self, samples: Sequence[Sample], count: int) -> Tensor:
        seed_everything(self.training.seed, HEAD_FIT)
        return torch.stack([self.plan.views(sample) for sample in itertools.islice(itertools.cycle(samples), count)])

    def _cut(self, samples: Sequence[Sample]) -> Member:
        plan, count = self.plan, self.budget.views
        cutter = Cutter(plan, self._views(samples, count).to(self.ranks.device), len(samples))
        if plan.request.to:
            return cutter.move_to(plan.request.to)
        return cutter.cut(samples[::-1][: tried_images(plan, count)])

    def _remembering(self, spec: ModelSpec) -> ModelSpec:
        seen, flags = Seen(**self.plan.photos.seen), self.plan.request.data_flags
        if self.plan.request.to:
            seen.shipped = sorted({*seen.shipped, *named_spec(self.plan.request.to).seen.shipped})
        group = {"group": flags["group"]} if "group" in flags else {}
        return spec.model_copy(update={"seen": seen, "data_flags": spec.data_flags | group})

    def begin(self) -> None:
        plan, samples = self.plan, self._varied()
        what = f"{plan.request.start.name}, {plan.parent.task.name}: {len(plan.samples)} images"
        log.info("shrinking %s, %s on %s", what, self.running.precision, hardware_name(self.ranks.device))
        self.budget = self.skipped.around(lambda readable: plan_budget(plan, readable), samples)
        student = self.skipped.around(self._cut, samples[: self.budget.views])
        self.spec = self._remembering(student.task.spec)
        write_folder(self.out / CUT, self.spec, student.network.state_dict())
        if self.training.is_timed:
            self._decide(views=self.budget.views, scored_images=self.budget.scored_images)
            self._start_pacing(self.epoch_steps + self.least_steps if self._seconds_for_steps() > 0 else 0)
        self._take_up(student)

    def resume(self, state: dict[str, Any]) -> None:
        self.spec, self.budget = ModelSpec(**state["spec"]), Allowance(*state["budget"])
        self._take_up(blank(self.spec, self.ranks.device))
        self._load_state(state)

    def _take_up(self, student: Member) -> None:
        plan, training, self.student = self.plan, self.training, student
        objective = Distillation(plan, student.task)
        self.stepper = Stepper(objective, student.network, self.recipe, self.running, self.ranks)
        groups = torch.tensor([objective.shape_group(sample) for sample in plan.samples])
        sampler = Sampler(groups, training.batch_size, training.seed, self.epoch_steps)
        examples, device_batch = objective.examples, self.running.device_batch or training.batch_size
        self.batches = MicroBatches(examples.example, examples.collate, plan.samples, sampler, device_batch)

    def _seconds_for_steps(self) -> float:
        return self.budget.ends_at - self.budget.ending - time.monotonic()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"spec": self.spec.model_dump(mode="json"), "budget": list(self.budget)}

    def publish(self) -> None:
        if self.step < self.total:
            write_folder(self.out / LAST, self.spec, self.student.network.state_dict())

    def _calibrated(self, samples: Sequence[Sample]) -> ModelSpec:
        parent = self.plan.parent
        if not has_thresholds(parent.task.predictor):
            return self.spec
        with in_precision(parent.network, self.running.probe_precision):
            theirs = parent.answers(samples)
        calibration = matching_calibration(parent.task.predictor, self.student.answers(samples), theirs)
        return self.spec.model_copy(update={"calibration": calibration})

    def _settle(self) -> None:
        """After the last step: take back a share of the steps, and fit a classifier's head to its new features."""
        if self.total and self.training.blends:
            self._blend(self.student.network, read_weights(self.out / CUT))
        if count := last_views(self.plan, self.budget.views):
            self.skipped.around(
                lambda samples: refit_classifier(self.plan, self.student, self._views(samples, count), len(samples)),
                self._varied()[:count],
            )

    def conclude(self) -> dict[str, Any]:
        plan, budget = self.plan, self.budget
        self._settle()
        spec = self.skipped.around(self._calibrated, self._varied()[: calibrated_images(plan, budget.views)])
        for name in (LAST, BEST):
            write_folder(self.out / name, spec, self.student.network.state_dict())
        chosen = sorted(random.Random(0).sample(range(len(plan.scored)), min(len(plan.scored), budget.scored_images)))
        result = self.skipped.around(
            lambda samples: self.assess(plan, samples, self.progress, self.record()["recipe"]),
            [plan.scored[index] for index in chosen],
        )
        scores = {"images": result["images"], result["metric"]: result["after"]["score"]}
        write_card(self.out / BEST, spec, plan.story(), scores)
        return result
