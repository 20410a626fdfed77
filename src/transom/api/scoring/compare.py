"""`compare`."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import Tensor

from transom.api.predicting.model import Model, load
from transom.api.scoring.evaluate import Data, omissions
from transom.api.scoring.unseen import data_to_score
from transom.api.sources import find_folder, is_onnx, open_network
from transom.console import log
from transom.data.dataset import Sample
from transom.data.listing import text_name
from transom.engine.evaluation import Scored, measure_samples
from transom.engine.measure import take_turns
from transom.errors import InputError
from transom.models.folder import WEIGHTS
from transom.report.comparison import REPORT, write_comparison
from transom.report.folder import output_folder
from transom.tasks.parts.mapping import Shared
from transom.tasks.scoring.interval import difference_interval, group_numbers

_TIMED_ROUNDS = 5


def megabytes(model: str | Path) -> float:
    """Of an ONNX file, or of a model's weights."""
    if is_onnx(model):
        return Path(model).stat().st_size / 1e6
    if folder := find_folder(model):
        return (folder / WEIGHTS).stat().st_size / 1e6
    return sum(tensor.nbytes for tensor in open_network(model)[1].state_dict().values()) / 1e6


@torch.no_grad()
def milliseconds(models: Sequence[Model], samples: Sequence[Sample]) -> list[float]:
    """Each model's time from a decoded image to its answer, on one batch of images of the usual size."""

    def answer(model: Model, images: list[Tensor]) -> None:
        predictor = model.task.predictor
        for prediction in predictor.predict(model.run, [predictor.prepare(image) for image in images]):
            predictor.answer(prediction)

    by_area = sorted(samples, key=lambda sample: sample.shape[0] * sample.shape[1])
    batch = by_area[len(by_area) // 2 :][: min(model.task.predictor.batch_size for model in models)]
    jobs = {
        str(index): partial(answer, model, [sample.image(model.task.spec.preprocessing) for sample in batch])
        for index, model in enumerate(models)
    }
    device = next((model.device for model in models if model.device.type != "cpu"), models[0].device)
    return [1000 * median(times) / len(batch) for times in take_turns(jobs, _TIMED_ROUNDS, device).values()]


def _verdict(name: str, first: str, difference: float, interval: Sequence[float]) -> str:
    low, high = interval
    if low > 0 or high < 0:
        sizes = sorted(map(abs, interval))
        size = f"by {abs(difference):.1f} points ({sizes[0]:.1f} to {sizes[1]:.1f})"
        return f"{name} is {'better' if low > 0 else 'worse'} than {first}, {size}. The difference is real."
    reach = f"it may be from {-low or 0:.1f} points worse to {high:.1f} better"
    return f"These images cannot tell {name} from {first}: {reach}. Any difference may be chance."


def scored_rows(scored: Sequence[Scored], samples: Sequence[Sample]) -> list[dict[str, Any]]:
    groups, first = group_numbers([sample.group for sample in samples]), scored[0]
    reference, rows = first.evaluator.weighable(samples, first.measures), []
    for each in scored:
        row: dict[str, Any] = {"name": each.name, "score": each.score, "interval": each.scores.interval}
        row |= {"difference": each.score - first.score, "difference_interval": [0.0, 0.0], "verdict": None}
        if each is not first:
            interval = difference_interval(reference, each.evaluator.weighable(samples, each.measures), groups)
            row["difference_interval"] = interval
            row["verdict"] = _verdict(each.name, first.name, row["difference"], interval)
        rows.append(row | {"warnings": each.scores.warnings})
    return rows


def compare(
    models: Sequence[str | Path],
    data: Data,
    *,
    out: str | Path | None = None,
    split: str | None = None,
    images: str | Path | None = None,
    labels: str | Path | None = None,
    column: str | None = None,
    group: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, Any]:
    """Score `models` on the same images, none of which any of them trained on, and each against the first.

    `out` is a folder for a page with the classes and the images on which they differ most.
    """
    if isinstance(models, str | Path) or len(models) < 2:
        raise InputError("give two or more models to compare; `transom eval` scores one")
    loaded = [load(model, device=device, precision="auto" if is_onnx(model) else precision) for model in models]
    names = [text_name(str(model)) for model in models]
    if len({model.task.name for model in loaded}) > 1:
        tasks = ", ".join(f"{name} is for {model.task.name}" for name, model in zip(names, loaded, strict=True))
        raise InputError(f"only models of one task can be compared: {tasks}")
    specs = [model.task.spec for model in loaded]
    dataset, split = data_to_score(data, specs, split=split, images=images, labels=labels, column=column, group=group)
    shared = Shared.of(dataset, split, specs)
    samples, scored = shared.samples, []
    with ExitStack() as held:
        if out is not None:
            files = held.enter_context(output_folder(Path(out), "compare"))
            files.check(files.folder / REPORT)
        for name, model, mapping in zip(names, loaded, shared.mappings, strict=True):
            log.info("scoring %s", name)
            evaluator = model.task.evaluator(mapping)
            measures = measure_samples(evaluator, model.run, samples, model.device)
            scores = evaluator.appraise(samples, measures, evaluator.summarise(samples, measures))
            if evaluator.score_key not in scores.metrics:
                raise InputError(f"these images give no {evaluator.score_key} to compare. {' '.join(scores.warnings)}")
            scored.append(Scored(name, evaluator, model.run, measures, scores))
        rows = scored_rows(scored, samples)
        for row, source, ms in zip(rows, models, milliseconds(loaded, samples), strict=True):
            row |= {"ms": ms, "megabytes": megabytes(source)}
        result = {"metric": loaded[0].task.score_key, "images": len(samples), "models": rows}
        result["warnings"] = omissions(dataset, shared)
        if out is not None:
            title = text_name(f"{len(models)} models on {dataset.root.resolve().name}, {split}")
            result["report"] = write_comparison(files, scored, samples, result, title, dataset.root)
    return result
