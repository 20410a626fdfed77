"""Running an exported file with ONNX Runtime."""

import json
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor

from transom.errors import FileError, InputError
from transom.models.folder import spec_of
from transom.models.spec import ModelSpec
from transom.tasks.parts import COUNTS, Outputs, Runner

INPUT, PICTURE = "images", "image"  # of the network, and of an end-to-end file
NETWORK = "network/"  # starts the network's names inside an end-to-end file
CONFIG_KEY, PRECISION_KEY = "transom", "precision"
_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def _providers(device: str) -> list[Any]:
    kind, _, index = device.partition(":")
    has_cuda = _CUDA in onnxruntime.get_available_providers()
    if device == "cpu" or (device == "auto" and not has_cuda):
        return [_CPU]
    if kind not in ("auto", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"an .onnx file runs on the device auto, cpu, cuda or cuda:N, not on {device!r}")
    if not has_cuda:
        raise InputError(f"this ONNX Runtime cannot use {device}; install onnxruntime-gpu in place of onnxruntime")
    return [(_CUDA, {"device_id": int(index or 0)}), _CPU]


def open_session(content: bytes, device: str = "cpu") -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to the work between runs
    session = onnxruntime.InferenceSession(content, options, _providers(device))
    if device.startswith("cuda") and _CUDA not in session.get_providers():  # it falls back by itself
        raise InputError(f"ONNX Runtime could not start on {device}; check the number, and its CUDA libraries")
    return session


def run_session(session: onnxruntime.InferenceSession, tensor: Tensor) -> Outputs:
    names = [output.name for output in session.get_outputs()]
    arrays = session.run(names, {session.get_inputs()[0].name: tensor.contiguous().numpy()})
    return {name.removeprefix(NETWORK): torch.from_numpy(array) for name, array in zip(names, arrays, strict=True)}


def runner_of(session: onnxruntime.InferenceSession, int8: bool = False) -> Runner:
    """An int8 file scales its activations over the whole input, so it is given one image at a time."""
    if not (int8 or session.get_inputs()[0].shape[0] == 1):
        return lambda images: run_session(session, images)

    def run_singly(images: Tensor) -> Outputs:
        parts = [run_session(session, image) for image in images.split(1)]
        counts = torch.tensor([len(next(iter(part.values()))) for part in parts])
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]} | {COUNTS: counts}

    return run_singly


def _network_inside(path: Path) -> bytes:
    """An end-to-end file's network. Around it, `predict` does its own steps, with any threshold."""
    import onnx
    from onnx.utils import Extractor

    model = onnx.load(path, load_external_data=False)
    loops = [each.g for node in model.graph.node for each in node.attribute if each.name == "body"]
    graph = next(each for each in (model.graph, *loops) if NETWORK + INPUT in {value.name for value in each.value_info})
    ends = [value.name for value in graph.value_info if value.name.startswith(NETWORK)]
    ends.remove(NETWORK + INPUT)
    model = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return Extractor(model).extract_model([NETWORK + INPUT], sorted(ends)).SerializeToString()


def open_onnx(path: Path, device: str = "cpu") -> tuple[ModelSpec, Runner]:
    try:
        session = open_session(path.read_bytes(), device)
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise FileError(path, f"cannot be read as ONNX ({error})") from None
    metadata = session.get_modelmeta().custom_metadata_map
    if CONFIG_KEY not in metadata:
        raise FileError(path, "has no class names or preprocessing; make the file with `transom export`")
    if session.get_inputs()[0].name == PICTURE:
        session = open_session(_network_inside(path), device)
    return spec_of(json.loads(metadata[CONFIG_KEY]), path), runner_of(session, metadata.get(PRECISION_KEY) == "int8")
