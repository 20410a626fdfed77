"""`train`."""

import os
import time
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from transom.api.overrides import Overrides, parse_overrides
from transom.api.scoring.evaluate import scores_as_result
from transom.api.sources import find_folder, spec_for
from transom.data.loading import Paths, paths_of
from transom.engine.recipe import LENGTHS, Running, overlay, read_recipe, settings_from
from transom.engine.runs.folder import RunFolder
from transom.engine.runs.lifecycle import carry_out
from transom.engine.runs.ranks import join_ranks
from transom.engine.training.plan import check_request, plan_training
from transom.engine.training.request import Request
from transom.engine.training.start import Start, default_model
from transom.engine.training.trainer import Trainer
from transom.errors import InputError
from transom.report.training import write_report
from transom.tasks.parts import Settings


class _Subject(Settings, coerce_numbers_to_str=True):
    """The recipe keys that say what is trained, and on which parts of the data."""

    model: str
    from_scratch: bool = False
    task: str | None = None
    images: str | None = None
    labels: str | None = None
    column: str | None = None
    group: str | None = None
    bands: list[NonNegativeInt] | NonNegativeInt | None = None


def _request(data: Paths, values: dict[str, Any], folder: RunFolder) -> Request:
    if values.get("model") is None:
        values = values | {"model": default_model(values, folder.read_record().get("request", {}).get("model"))}
    # A path is never a name, even where it reads as one.
    if isinstance(values.get("model"), Path):
        values = values | {"model": os.path.join(os.curdir, values["model"])}  # noqa: PTH118
    asked = settings_from(_Subject, {k: str(v) if isinstance(v, Path) else v for k, v in values.items()})
    return Request(
        data=paths_of(data),
        start=Start(asked.model, spec_for(asked.model), find_folder(asked.model), asked.from_scratch),
        task=asked.task,
        data_flags=asked.model_dump(include={"images", "labels", "column", "group"}, exclude_none=True),
        bands=[asked.bands] if isinstance(asked.bands, int) else asked.bands,
        values={key: value for key, value in values.items() if key not in _Subject.model_fields},
        asked_at=time.monotonic(),
    )


def train(
    data: Paths,
    out: str | Path,
    *,
    model: str | Path | None = None,
    task: str | None = None,
    images: str | Path | None = None,
    labels: str | Path | None = None,
    column: str | None = None,
    group: str | None = None,
    recipe: str | Path | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    from_scratch: bool = False,
    compile: bool = False,
    device: str | None = None,
    set: Overrides = None,
) -> dict[str, Any]:
    """Train on `data` into the run folder `out`, or resume the run that is there. Returns the best model's scores."""
    flags: dict[str, Any] = {"model": model, "task": task, "images": images, "labels": labels, "column": column}
    flags |= {"epochs": epochs, "minutes": minutes, "batch_size": batch_size, "image_size": image_size, "lr": lr}
    flags |= {"group": group, "seed": seed, "workers": workers, "device": device}
    flags |= {"from_scratch": from_scratch or None, "compile": compile or None}
    given, overrides = {key: value for key, value in flags.items() if value is not None}, parse_overrides(set)
    lengths = [key for key in LENGTHS if (overrides | given).get(key)]
    if "minutes" in lengths and len(lengths) > 1:
        raise InputError(f"--minutes chooses the length, so it cannot go with {lengths[0]}; give one of them")
    folder = RunFolder(Path(out))
    request = _request(data, overlay(read_recipe(recipe) if recipe else {}, overrides, given), folder)
    check_request(request)
    ranks = join_ranks(settings_from(Running, request.values).device)
    plan = ranks.from_first(lambda: plan_training(request, folder, ranks))
    return carry_out(Trainer(plan, ranks, write_report, scores_as_result))
