"""`export`."""

from pathlib import Path
from typing import Any

from transom.api.info import Size, parse_size
from transom.api.predicting.predict import DEMO_PHOTO
from transom.api.sources import is_onnx, open_network
from transom.api.unseen import data_to_score
from transom.console import log
from transom.data.media.images import read_image
from transom.engine.evaluation import measure_samples
from transom.errors import FileError, InputError, require_extra
from transom.files import write_atomically
from transom.tasks.parts import ClassMapping
from transom.tasks.task import Task

_FIXED_SIDES = (32, 4096)


def _at_fixed_size(task: Task, size: Size) -> Task:
    shape = parse_size(size)
    if not _FIXED_SIDES[0] <= min(shape) <= max(shape) <= _FIXED_SIDES[1]:
        raise InputError(f"--size takes sides from {_FIXED_SIDES[0]} to {_FIXED_SIDES[1]}, not {size!r}")
    preprocessing = task.spec.preprocessing.model_copy(update={"fixed_shape": shape, "tile": None})
    return Task(task.spec.model_copy(update={"preprocessing": preprocessing}))


def export(
    model: str | Path,
    out: str | Path,
    *,
    end_to_end: bool = False,
    size: Size | None = None,
    int8: bool = False,
    data: str | Path | None = None,
) -> dict[str, Any]:
    """Write one ONNX file, once it has matched PyTorch. With `data`, score the model and the file on it."""
    require_extra("onnx", "onnx", "onnxruntime", "onnxscript")
    from transom.deploy.build import build_file
    from transom.deploy.metadata import was_exported

    out = Path(out)
    if not is_onnx(out) or out.is_dir():
        raise FileError(out, "--out must name a file that ends in .onnx")
    if out.exists() and not was_exported(out):
        raise FileError(out, "exists, and `transom export` did not write it; choose another --out")
    task, network = open_network(model)
    exported, spec = task if size is None else _at_fixed_size(task, size), task.spec
    if data is not None:
        dataset, split = data_to_score(data, [spec])
        samples, mapping = dataset.splits[split], ClassMapping.of(dataset, split, spec)
    log.info("tracing %s; this takes a few minutes", model)
    content, run, result = build_file(exported, network, read_image(DEMO_PHOTO), int8, end_to_end)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, content)
    if data is not None:
        for name, kind, runner in (("model", task, task.predictor.runner(network)), ("file", exported, run)):
            evaluator = kind.evaluator(mapping)
            scores = evaluator.summarise(samples, measure_samples(evaluator, runner, samples))
            result |= {
                f"{name}_{key}": scores.metrics[key] for key in (task.score_key, "top1") if key in scores.metrics
            }
    return {"file": str(out), "task": task.name, **result, "megabytes": len(content) / 1e6}
