"""Reading weights, and loading them whole or not at all."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from transom.errors import FileError

STEM = "patch_embed.proj.weight"
_DRAWS = ("uniform_", "normal_", "kaiming_uniform_")


def read_tensors(path: Path) -> dict[str, Tensor]:
    """A safetensors file, or a PyTorch checkpoint that holds nothing but data."""
    try:
        if path.suffix not in (".pth", ".pt", ".bin", ".ckpt", ".tar"):
            return load_file(path)
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise FileError(path, f"cannot be read as weights ({str(error).partition(chr(10))[0]})") from None
    for key in ("model", "state_dict"):
        stored = stored.get(key, stored) if isinstance(stored, dict) else stored
    if not isinstance(stored, dict) or not all(isinstance(value, Tensor) for value in stored.values()):
        raise FileError(path, "holds something other than named tensors")
    return stored


def load_whole(model: nn.Module, tensors: Mapping[str, Tensor], source: object) -> None:
    """Load `tensors`, or name what is missing, extra or of another shape."""
    wanted = model.state_dict()
    faults = {
        "missing": [name for name in wanted if name not in tensors],
        "unexpected": [name for name in tensors if name not in wanted],
        "wrongly shaped": [name for name in wanted if name in tensors and wanted[name].shape != tensors[name].shape],
    }
    found = [f"{len(names)} {kind} ({', '.join(names[:3])})" for kind, names in faults.items() if names]
    if found:
        raise FileError(source, f"the tensors do not fit this model and its options: {'; '.join(found)}")
    model.load_state_dict(tensors)


class Undrawn(TorchFunctionMode):
    """Modules built under it skip their random initial weights, which take longer to draw than to load."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _DRAWS:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def adapt_stem(weight: Tensor, in_chans: int) -> Tensor:
    """(C, n, 4, 4) -> (C, in_chans, 4, 4), with the same answer to an image whose channels are all equal."""
    known = weight.shape[1]
    if in_chans < known:
        return weight[:, :in_chans] + weight[:, in_chans:].sum(1, keepdim=True) / in_chans
    source = torch.arange(in_chans) % known
    return weight[:, source] / source.bincount()[source, None, None]
