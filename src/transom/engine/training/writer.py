"""The files of a training run that people and other verbs read."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from torch import nn

from transom.data.dataset import Sample
from transom.engine.runs.folder import BEST, METRICS, RECIPE, REPORT
from transom.engine.steps.progress import Progress
from transom.engine.training.plan import TrainingPlan
from transom.files import write_atomically
from transom.models.card import write_card
from transom.models.folder import read_spec, write_folder
from transom.models.spec import Calibration
from transom.tasks.parts import Evaluator, Runner
from transom.tasks.task import Task

# The page's path, the evaluator, the best model if the run is finished, the scored images, and the recipe's values.
WriteReport = Callable[[Path, Evaluator, Runner | None, Sequence[Sample], Progress, dict[str, Any]], None]


@dataclass(frozen=True)
class RunWriter:
    plan: TrainingPlan
    write_report: WriteReport

    def recipe(self, values: dict[str, Any]) -> None:
        text = yaml.safe_dump(values, sort_keys=False, default_flow_style=None)
        write_atomically(self.plan.folder.path / RECIPE, text.encode())

    def model(self, name: str, network: nn.Module, progress: Progress) -> None:
        spec, folder = self.plan.task.spec, self.plan.folder.path / name
        if progress.calibration:
            spec = spec.model_copy(update={"calibration": Calibration(**progress.calibration)})
        write_folder(folder, spec, network.state_dict())
        line = progress.history[-1] if progress.history else {}
        write_card(folder, spec, self.plan.story(), line if line.get("step") == progress.step else {})

    def metrics(self, progress: Progress) -> None:
        lines = (json.dumps(line) + "\n" for line in progress.history)
        write_atomically(self.plan.folder.path / METRICS, "".join(lines).encode())

    def report(
        self, best: Runner | None, samples: Sequence[Sample], progress: Progress, recipe: dict[str, Any]
    ) -> None:
        """`best` runs the best model, once the run is finished."""
        out = self.plan.folder.path
        task = Task(read_spec(out / BEST)) if best else self.plan.task
        self.write_report(out / REPORT, task.evaluator(self.plan.objective.mapping), best, samples, progress, recipe)
