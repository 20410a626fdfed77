"""The `report.html` of a shrink: what was gained, what it cost, and what was cut."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from transom.backbones.limits import block_sizes, ranks_of_merges
from transom.data.listing import text_name
from transom.engine.steps.progress import Progress
from transom.files import write_atomically
from transom.models.spec import ModelSpec
from transom.report.pages import render
from transom.report.plots import line_plot

STAGES = {"before": "the parent", "cut": "before distilling", "after": "the shrunk model"}
_LARGE_LOSS = 3  # points


def verdict(result: Mapping[str, Any]) -> str:
    (low, high), loss, metric = result["difference_interval"], -result["difference"], result["metric"]
    if metric == "agreement":
        return "There are no labels, so its score is unknown. Agreement is how alike its answers and the parent's are."
    if low > 0:
        return f"It is better than its parent, by {-loss:.1f} points of {metric} ({low:.1f} to {high:.1f})."
    if high >= 0:
        reach = f"from {-low or 0:.1f} points worse to {high:.1f} better"
        return f"These images cannot tell it from its parent: it may be {reach}."
    lost = f"It has lost {loss:.1f} points of {metric} ({-high:.1f} to {-low:.1f})."
    if loss < _LARGE_LOSS:
        return f"{lost} The loss is real, but small."
    return f"{lost} The loss is real and large. Try a lower --speedup, more --minutes, or more photos, labelled or not."


def _makeup(spec: ModelSpec) -> dict[str, Any]:
    options, pixels = spec.options, spec.preprocessing
    size = f"{pixels.size} pixels" if pixels.size else f"{pixels.scale:.3g} of an image's size"
    rows = {"backbone": spec.architecture, "input": size, "head width": spec.head.get("head_width")}
    if "depths" in options:
        widths = [options["embed_dim"] << stage for stage in range(4)]
        sizes = block_sizes(widths, options["depths"], options.get("heads"), options.get("mlp_widths"))
        for n, block in enumerate(sizes, 1):
            rows[f"block {n}"] = f"{block.heads} {'head' if block.heads == 1 else 'heads'}, {block.mlp_width} neurons"
        ranks = ranks_of_merges(widths, options.get("merge_ranks"))
        rows |= {f"merge {n}": f"rank {rank}" for n, rank in enumerate(ranks, 1)}
    return {key: value for key, value in rows.items() if value}


def write_report(
    path: Path, result: Mapping[str, Any], specs: Sequence[ModelSpec], progress: Progress, recipe: dict[str, Any]
) -> None:
    """`specs` are the parent's and the shrunk model's."""
    points = {name: ([1000 / result[key]["ms"]], [result[key]["score"]]) for key, name in STAGES.items()}
    fastest = 1000 / min(result[key]["ms"] for key in STAGES)
    corners = [(x, end) for key in STAGES for end in result[key]["interval"] for x in (0, 1.05 * fastest)]
    level = [(x, result["before"]["score"]) for x in (0, fastest)]
    caption = "The dashed line is the parent's score. The axis spans the 95% intervals."
    plots = [line_plot(points, "images a second", result["metric"], caption, level, corners)]
    if progress.losses:
        steps, losses = zip(*progress.losses, strict=True)
        plots.append(line_plot({"loss": (steps, losses)}, "step", "distillation loss"))
    before, after = map(_makeup, specs)
    page = render(
        "shrinking.html",
        title=text_name(path.parent.resolve().name),
        result=result,
        stages=STAGES,
        plots=plots,
        makeup={key: (before.get(key, ""), after.get(key, "")) for key in before | after},
        recipe=recipe,
    )
    write_atomically(path, page)
