"""A run's `report.html`: how training went, and where its best model is wrong."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transom.data.dataset import Sample
from transom.data.listing import text_name
from transom.engine.steps.progress import Progress
from transom.files import write_atomically
from transom.report.cases import draw_cases
from transom.report.pages import render
from transom.report.plots import line_plot
from transom.report.scores import score_plots
from transom.tasks.parts import Evaluator, Runner, Scores

_LATE = 0.7  # of a run's steps
_CLEAR_GAIN = 1.0  # in points


def _course(progress: Progress, score_key: str) -> str:
    """What a finished run's curve says, if anything."""
    if not progress.step:
        return ""
    if not progress.best_step:
        return "Training never beat the model that it started from, so that one is kept."
    scores = {line["step"]: line[score_key] for line in progress.history if score_key in line}
    earlier = {step: score for step, score in scores.items() if step <= _LATE * progress.step}
    if not any(earlier) or (gain := max(scores.values()) - max(earlier.values())) < _CLEAR_GAIN:
        return ""
    return (
        f"The run was still improving when it ended: it gained {gain:.1f} points after step {max(earlier):,} "
        f"of {progress.step:,}. More epochs or minutes may give a better model."
    )


def write_report(
    path: Path,
    evaluator: Evaluator,
    run: Runner | None,
    samples: Sequence[Sample],
    progress: Progress,
    recipe: dict[str, Any],
) -> None:
    """Without `run` this is the page of an unfinished run, which has no pictures and takes milliseconds."""
    scores, history = Scores(**progress.best) if progress.best else None, progress.history
    losses = [step for step, _ in progress.losses], [loss for _, loss in progress.losses]
    validation = [line["epoch"] for line in history], [line.get(evaluator.score_key) for line in history]
    page = render(
        "training.html",
        title=text_name(path.parent.resolve().name),
        evaluator=evaluator,
        step=progress.step,
        images=len(samples),
        course=run and _course(progress, evaluator.score_key),
        best=next((line for line in history if line["step"] == progress.best_step), None),
        curves=[
            line_plot({"loss": losses}, "step", "training loss"),
            line_plot({evaluator.score_key: validation}, "epoch", f"validation {evaluator.score_key}"),
        ]
        if progress.step
        else [],
        scores=scores,
        plots=scores and score_plots(scores),
        cases=run and scores and draw_cases(evaluator, run, samples, dict.fromkeys(scores.worst)),
        recipe=recipe,
    )
    write_atomically(path, page)
