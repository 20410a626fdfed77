"""What an ONNX file says about itself."""

import json
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from transom.deploy.runtime import CONFIG_KEY, PRECISION_KEY
from transom.models.folder import config_of
from transom.tasks.task import Task

_PIXEL_KEYS = {"interpolation", "mean", "std", "black_level", "white_level", "bands", "fixed_shape"}


def describe(model: onnx.ModelProto, task: Task, precision: str, end_to_end: bool) -> None:
    """Store what applies to this task. Of the photos that the model has seen, there are only short hashes."""
    spec = task.spec
    preprocessing = spec.preprocessing.model_dump(mode="json", include=task.export.preprocessing_keys | _PIXEL_KEYS)
    calibration = spec.calibration.model_dump(mode="json", include=task.export.calibration_keys)
    config = {key: value for key, value in config_of(spec).items() if key != "pretrained_cfg"}
    config |= {"preprocessing": preprocessing, "calibration": calibration}
    left_to_the_caller = () if end_to_end else ("preprocessing", "calibration")
    metadata = {key: json.dumps(config[key]) for key in ("label_names", *left_to_the_caller) if config[key]}
    onnx.helper.set_model_props(
        model, {CONFIG_KEY: json.dumps(config), PRECISION_KEY: precision, "task": task.name} | metadata
    )


def was_exported(path: Path) -> bool:
    """Whether `transom export` wrote this file."""
    try:
        return any(entry.key == CONFIG_KEY for entry in onnx.load(path, load_external_data=False).metadata_props)
    except DecodeError:
        return False
