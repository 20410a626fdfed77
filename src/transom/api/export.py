"""`export`."""

from pathlib import Path
from typing import Any

from transom.api.info import Size, parse_size
from transom.api.predicting.predict import DEMO_PHOTO
from transom.api.scoring.evaluate import Data, omissions
from transom.api.scoring.unseen import data_to_score
from transom.api.sources import is_onnx, open_network
from transom.console import log
from transom.data.media.images import read_image
from transom.engine.evaluation import measure_samples
from transom.errors import FileError, InputError, require_extra
from transom.files import write_atomically
from transom.models.spec import Preprocessing
from transom.tasks.parts.mapping import Shared
from transom.tasks.pixels import Shape
from transom.tasks.scale import working_shape
from transom.tasks.task import Task

_FIXED_SIDES = (32, 4096)


def _tiled_shape(preprocessing: Preprocessing) -> Shape | None:
    """The largest training image's short and long side at the working scale, if `predict` takes it in tiles."""
    if not (preprocessing.tile and (trained := preprocessing.trained_sizes)):
        return None
    short = trained.short_sides[1]
    shape = working_shape((short, round(short * (trained.aspect or 1))), preprocessing)
    return shape if shape[1] > preprocessing.tile else None


def _at_fixed_size(task: Task, size: Size, end_to_end: bool) -> Task:
    shape = parse_size(size)
    if not _FIXED_SIDES[0] <= min(shape) <= max(shape) <= _FIXED_SIDES[1]:
        raise InputError(f"--size takes sides from {_FIXED_SIDES[0]} to {_FIXED_SIDES[1]}, not {size!r}")
    if (tiled := _tiled_shape(task.spec.preprocessing)) and (min(shape) < tiled[0] or max(shape) < tiled[1]):
        cause = "this model takes images like its training images in tiles, and a file of one size would shrink them"
        if end_to_end:
            raise InputError(f"{cause}. Leave out --size, or leave out --end-to-end and cut the tiles yourself")
        log.warning("warning: %s. Cut the tiles yourself", cause)
    preprocessing = task.spec.preprocessing.model_copy(update={"fixed_shape": shape, "tile": None})
    return Task(task.spec.model_copy(update={"preprocessing": preprocessing}))


def export(
    model: str | Path,
    out: str | Path,
    *,
    end_to_end: bool = False,
    size: Size | None = None,
    int8: bool = False,
    data: Data | None = None,
    images: str | Path | None = None,
    labels: str | Path | None = None,
    column: str | None = None,
    group: str | None = None,
) -> dict[str, Any]:
    """Write one ONNX file, once it matches PyTorch. With `data`, score the model and the file as `evaluate` does."""
    require_extra("onnx", "onnx", "onnxruntime", "onnxscript")
    from transom.deploy.build import build_file
    from transom.deploy.metadata import was_exported

    out = Path(out)
    if not is_onnx(out) or out.is_dir():
        raise FileError(out, "--out must name a file that ends in .onnx")
    if out.exists() and not was_exported(out):
        raise FileError(out, "exists, and `transom export` did not write it; choose another --out")
    task, network = open_network(model)
    exported, spec = task if size is None else _at_fixed_size(task, size, end_to_end), task.spec
    if data is not None:
        dataset, split = data_to_score(data, [spec], images=images, labels=labels, column=column, group=group)
        shared = Shared.of(dataset, split, [spec])
        samples, (mapping,), warnings = shared.samples, shared.mappings, omissions(dataset, shared)
    log.info("tracing %s; this takes a few minutes", model)
    content, run, result = build_file(exported, network, read_image(DEMO_PHOTO), int8, end_to_end)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, content)
    if data is not None:
        result |= {"images": len(samples), "warnings": warnings}
        for name, kind, runner in (("model", task, task.predictor.runner(network)), ("file", exported, run)):
            evaluator = kind.evaluator(mapping)
            scores = evaluator.summarise(samples, measure_samples(evaluator, runner, samples))
            result |= {
                f"{name}_{key}": scores.metrics[key] for key in (task.score_key, "top1") if key in scores.metrics
            }
    return {"file": str(out), "task": task.name, **result, "megabytes": len(content) / 1e6}
