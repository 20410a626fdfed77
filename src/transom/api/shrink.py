"""`shrink`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transom.api.overrides import Overrides, parse_overrides
from transom.api.predicting.model import Model, load
from transom.api.scoring.compare import megabytes, milliseconds
from transom.api.scoring.evaluate import omissions
from transom.api.sources import find_folder, open_network
from transom.data.dataset import Sample
from transom.data.loading import Paths, paths_of
from transom.engine.devices import pick_device
from transom.engine.evaluation import measure_samples
from transom.engine.recipe import LENGTHS, Running, settings_from
from transom.engine.runs.folder import BEST, LAST, REPORT, RunFolder
from transom.engine.runs.lifecycle import carry_out
from transom.engine.runs.ranks import Ranks
from transom.engine.shrink.answers import agreement
from transom.engine.shrink.plan import Member, ShrinkPlan, ShrinkRequest, check_request, plan_shrink
from transom.engine.shrink.shrinker import CUT, Shrinker
from transom.engine.steps.progress import Progress
from transom.engine.training.start import Start
from transom.errors import InputError
from transom.models.architectures import ARCHITECTURES, is_architecture
from transom.report.shrinking import verdict, write_report
from transom.tasks.parts import Weighable
from transom.tasks.parts.mapping import Shared
from transom.tasks.scoring.interval import difference_interval, group_numbers, score_interval

_SHORTFALL = 0.85  # of the speedup that was asked for. Timings vary by less


def _scores(models: Sequence[Model], shared: Shared, samples: Sequence[Sample]) -> list[Weighable]:
    evaluators = [model.task.evaluator(shared.mappings[0]) for model in models]
    return [
        evaluator.weighable(samples, measure_samples(evaluator, model.run, samples, model.device))
        for evaluator, model in zip(evaluators, models, strict=True)
    ]


def _agreements(models: Sequence[Model], samples: Sequence[Sample]) -> list[Weighable]:
    """With the first model."""
    rows = []
    for sample in samples:
        answers = [Member(model.task, model.network).answers([sample])[0] for model in models if model.network]
        rows.append([100 * agreement(each, answers[0]) for each in answers])
    return [Weighable(lambda weights, own=own: weights @ own / weights.sum(1).clip(min=1)) for own in np.array(rows).T]  # type: ignore[misc]


def _assess(plan: ShrinkPlan, samples: Sequence[Sample], progress: Progress, recipe: dict[str, Any]) -> dict[str, Any]:
    """Score and time the stored models as `predict` would run them, and write the report."""
    start, out, labelled = plan.request.start, plan.folder.path, plan.photos.labelled
    sources = {"before": start.folder or start.name, "cut": out / CUT, "after": out / BEST}
    models = [load(source, device=plan.running.device) for source in sources.values()]
    shared, groups = plan.validation, group_numbers([sample.group for sample in samples])
    scores = _scores(models, shared, samples) if isinstance(shared, Shared) else _agreements(models, samples)
    before_ms, after_ms = milliseconds([models[0], models[-1]], samples)
    result: dict[str, Any] = {"metric": plan.parent.task.score_key if labelled else "agreement", "images": len(samples)}
    for (name, source), own, ms in zip(sources.items(), scores, (before_ms, after_ms, after_ms), strict=True):
        score = float(own.score(np.ones((1, len(samples))))[0])
        interval = score_interval(own, groups) if labelled or name != "before" else [score, score]
        result[name] = {"score": score, "interval": interval, "ms": ms, "megabytes": megabytes(source)}
    result["speedup"] = before_ms / after_ms
    result["difference"] = result["after"]["score"] - result["before"]["score"]
    result["difference_interval"] = difference_interval(scores[0], scores[-1], groups)
    result["verdict"] = verdict(result)
    warnings = omissions(labelled, shared) if labelled and isinstance(shared, Shared) else []
    if len(samples) < len(plan.scored):
        warnings.append(f"Only {len(samples)} of the {len(plan.scored)} validation images were scored.")
    wanted = plan.request.values.get("speedup", 1) if plan.request.to else plan.settings.speedup
    if result["speedup"] < _SHORTFALL * wanted:
        warnings.append(f"It is {result['speedup']:.1f} times as fast here, and not {wanted:g} times.")
    result["warnings"] = warnings
    write_report(out / REPORT, result, [models[0].task.spec, models[-1].task.spec], progress, recipe)
    return result


def shrink(
    model: str | Path,
    data: Paths,
    out: str | Path,
    *,
    speedup: float | None = None,
    to: str | None = None,
    minutes: float | None = None,
    images: str | Path | None = None,
    labels: str | Path | None = None,
    column: str | None = None,
    group: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    set: Overrides = None,
) -> dict[str, Any]:
    """Make a smaller `model` that is `speedup` times as fast, by default 3, in the run folder `out`, or resume there.

    It learns from `model` on the images of `data`, labelled or not. With `to`, it has that backbone and nothing is cut.
    """
    asked_at, flags = time.monotonic(), {"speedup": speedup, "minutes": minutes, "seed": seed, "device": device}
    values = parse_overrides(set) | {key: value for key, value in flags.items() if value is not None}
    if "minutes" in values and (others := [key for key in LENGTHS if key != "minutes" and key in values]):
        raise InputError(f"--minutes chooses the length, so it cannot go with {others[0]}; give one of them")
    if to and not is_architecture(to):
        names = ", ".join(ARCHITECTURES)
        raise InputError(
            f"--to takes the name of a timm model, such as mobilenetv3_large_100, or one of {names}; not {to!r}"
        )
    parent, places = (
        Member(*open_network(model)),
        {"images": images, "labels": labels, "column": column, "group": group},
    )
    start, folder = Start(str(model), parent.task.spec, find_folder(model), False), RunFolder(Path(out))
    if start.folder and start.folder.resolve() in [(folder.path / name).resolve() for name in ("", CUT, LAST, BEST)]:
        raise InputError(f"{model} lies in --out, and would be written over; choose another --out")
    data_flags = {key: str(value) for key, value in places.items() if value is not None}
    request = ShrinkRequest(start, paths_of(data), to, data_flags, values, asked_at)
    check_request(request, parent)
    place = pick_device(settings_from(Running, values).device)
    result = carry_out(Shrinker(plan_shrink(request, parent, folder, place), Ranks(place), _assess))
    return result | {"model": str(folder.path / BEST), "report": str(folder.path / REPORT)}
