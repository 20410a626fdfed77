"""The run folder. The checkpoint is the truth; everything else in it is written again from that."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from torch import Tensor

from transom.engine.checkpoint import CHECKPOINT
from transom.errors import FileError
from transom.files import read_json, write_atomically, write_json
from transom.models.folder import write_folder
from transom.models.spec import ModelSpec

FORMAT_VERSION = 1
RECORD, RECIPE, METRICS, REPORT = "run.json", "recipe.yaml", "metrics.jsonl", "report.html"
BEST, LAST = "model", "last"


def read_record(folder: Path) -> dict[str, Any] | None:
    """`request`, `recipe`, `machine` and, once the run is finished, `result`."""
    if not (folder / RECORD).is_file():
        return None
    record = read_json(folder / RECORD)
    if (version := record.get("format_version") if isinstance(record, dict) else None) != FORMAT_VERSION:
        raise FileError(folder / RECORD, f"run format version {version}; this transom reads {FORMAT_VERSION}")
    return record


def write_record(folder: Path, record: dict[str, Any]) -> None:
    write_json(folder / RECORD, {"format_version": FORMAT_VERSION, **record})


def write_recipe(folder: Path, values: dict[str, Any]) -> None:
    write_atomically(folder / RECIPE, yaml.safe_dump(values, sort_keys=False, default_flow_style=None).encode())


def publish(folder: Path, spec: ModelSpec, weights: Mapping[str, Tensor], history: list[Any], is_best: bool) -> None:
    if is_best:
        write_folder(folder / BEST, spec, weights)
    write_folder(folder / LAST, spec, weights)
    if history:
        write_atomically(folder / METRICS, "".join(json.dumps(line) + "\n" for line in history).encode())


def finish(folder: Path, record: dict[str, Any], result: dict[str, Any]) -> None:
    write_record(folder, record | {"result": result})
    (folder / CHECKPOINT).unlink(missing_ok=True)


def model_folder(path: Path) -> Path:
    """The model that a model folder or a run folder stands for."""
    if read_record(path) is None:
        return path
    found = next((path / name for name in (BEST, LAST) if (path / name / "config.json").exists()), None)
    if found is None:
        raise FileError(path, "this run has saved no model yet; repeat its `train` command to go on with it")
    return found
