"""Running an exported file with ONNX Runtime."""

import json
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor

from transom.errors import FileError
from transom.models.folder import spec_of
from transom.models.spec import ModelSpec
from transom.tasks.base import Runner

INPUT = "images"
CONFIG_KEY, PRECISION_KEY = "transom", "precision"


def open_onnx(path: Path) -> tuple[ModelSpec, Runner]:
    """An int8 file scales its activations over the whole input, so it is given one image at a time."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to the work between runs
    providers = [
        name
        for name in ("CUDAExecutionProvider", "CPUExecutionProvider")
        if name in onnxruntime.get_available_providers()
    ]
    try:
        session = onnxruntime.InferenceSession(path.read_bytes(), options, providers)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise FileError(path, f"cannot be read as ONNX ({error})") from None
    metadata = session.get_modelmeta().custom_metadata_map
    if CONFIG_KEY not in metadata:
        raise FileError(path, "has no class names or preprocessing; make the file with `transom export`")
    names = [output.name for output in session.get_outputs()]
    singly = metadata.get(PRECISION_KEY) == "int8"

    def run(images: Tensor) -> dict[str, Tensor]:
        parts = [
            session.run(names, {INPUT: part.contiguous().numpy()}) for part in (images.split(1) if singly else [images])
        ]
        outputs = zip(names, zip(*parts, strict=True), strict=True)
        return {name: torch.cat([torch.from_numpy(array) for array in arrays]) for name, arrays in outputs}

    return spec_of(json.loads(metadata[CONFIG_KEY]), path), run
