"""The plots of a split's scores."""

from itertools import islice

from transom.report.plots import Plot, line_plot
from transom.tasks.base import Scores

_CURVES_SHOWN = 12


def score_plots(scores: Scores) -> list[Plot]:
    plots = []
    if scores.curves:
        curves = {
            name: (range(101), [100 * y for y in ys]) for name, ys in islice(scores.curves.items(), _CURVES_SHOWN)
        }
        plots.append(line_plot(curves, "recall", "precision", "Precision and recall of the commonest classes."))
    return plots
