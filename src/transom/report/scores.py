"""The plots of a split's scores."""

import math
from itertools import islice

from transom.report.plots import Plot, line_plot
from transom.tasks.parts import Scores

_CURVES_SHOWN = 12
_PERCENT = [(0, 0), (100, 100)]


def class_scores(scores: Scores, score_key: str) -> dict[str, float | None]:
    """Each class's part in the main score, the weakest first. It is its column of that name, or else its first."""
    own = {name: row.get(score_key, next(iter(row.values()))) for name, row in scores.per_class.items()}
    return dict(sorted(own.items(), key=lambda pair: math.inf if pair[1] is None else pair[1]))


def _threshold_plot(scores: Scores) -> Plot:
    thresholds, own = scores.by_threshold["threshold"], scores.metrics.get("threshold")
    lines = {name: (thresholds, values) for name, values in scores.by_threshold.items() if name != "threshold"}
    caption = "Point at a line to see what each --threshold would give."
    if own is None:
        return line_plot(lines, "threshold", "percent", caption)
    return line_plot(
        lines, "threshold", "percent", f"{caption} The dashes mark the model's own threshold.", [(own, 0), (own, 100)]
    )


def _calibration_plot(scores: Scores) -> Plot:
    line = scores.reliability["confidence"], scores.reliability["accuracy"]
    caption = "Calibration: on the dashed line, answers given with 80% confidence are right 80% of the time."
    sizes = f"From left to right, the points stand for {', '.join(map(str, scores.reliability['images']))} images."
    return line_plot({"accuracy": line}, "confidence", "accuracy", f"{caption} {sizes}", [(0, 0), (100, 100)])


def _precision_plot(scores: Scores) -> Plot:
    shown = islice(scores.curves.items(), _CURVES_SHOWN)
    lines = {
        name: (range(101), [100 * y or None for y in ys]) for name, ys in shown
    }  # 0 is a recall that is not reached
    return line_plot(lines, "recall", "precision", "Precision and recall of the commonest classes.", corners=_PERCENT)


def _rare_class_plot(scores: Scores) -> Plot:
    curve, name = scores.rare_class["by_threshold"], scores.rare_class["name"]
    lines = {
        "recall": (curve["threshold"], curve["recall"]),
        "false alarms": (curve["threshold"], curve["false_alarms"]),
    }
    caption = (
        f"At each threshold of {name}: the share of its images that are caught, and of the others that are flagged."
    )
    return line_plot(lines, "threshold of the class", "percent", caption, corners=[(0, 0), (1, 100)])


def score_plots(scores: Scores) -> list[Plot]:
    plots = (
        (scores.rare_class, _rare_class_plot),
        (scores.by_threshold, _threshold_plot),
        (scores.reliability, _calibration_plot),
        (scores.curves, _precision_plot),
    )
    return [plot(scores) for values, plot in plots if values]
