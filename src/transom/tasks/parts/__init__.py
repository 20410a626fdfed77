"""The four parts that a task is put together from, and what they hand to each other."""

from transom.tasks.parts.evaluator import Baseline, Evaluator, Picture, Scores, percent
from transom.tasks.parts.export import ExportSpec
from transom.tasks.parts.mapping import ClassMapping
from transom.tasks.parts.objective import Batch, Objective, Resolved
from transom.tasks.parts.predictor import COUNTS, Outputs, Predictor, Runner, run_each
from transom.tasks.parts.settings import Settings
from transom.tasks.scoring.doubts import Doubt, Review
from transom.tasks.scoring.interval import Weighable

__all__ = [
    "COUNTS",
    "Baseline",
    "Batch",
    "ClassMapping",
    "Doubt",
    "Evaluator",
    "ExportSpec",
    "Objective",
    "Outputs",
    "Picture",
    "Predictor",
    "Resolved",
    "Review",
    "Runner",
    "Scores",
    "Settings",
    "Weighable",
    "percent",
    "run_each",
]
