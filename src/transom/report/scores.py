"""The plots of a split's scores."""

from itertools import islice

from transom.report.plots import Plot, line_plot
from transom.tasks.parts import Scores

_CURVES_SHOWN = 12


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
    lines = {name: (range(101), [100 * y for y in ys]) for name, ys in islice(scores.curves.items(), _CURVES_SHOWN)}
    return line_plot(lines, "recall", "precision", "Precision and recall of the commonest classes.")


def score_plots(scores: Scores) -> list[Plot]:
    plots = (
        (scores.by_threshold, _threshold_plot),
        (scores.reliability, _calibration_plot),
        (scores.curves, _precision_plot),
    )
    return [plot(scores) for values, plot in plots if values]
