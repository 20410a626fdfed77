"""A CUDA card on a machine that has none.

Its tensors hold real values in main memory, so that steps which depend on values run too. They say that they are on
the card, and as on a real one, mixing them with the CPU's tensors is an error, and so is handing them to NumPy.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from transom.engine import devices, inference

CARD = torch.device("cuda", 0)
_INDEXING = {"__getitem__", "__setitem__"}  # a card's tensor takes the CPU's indices
_CROSSING = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}


def _on_card(x):
    return not x.is_mkldnn and getattr(x.untyped_storage(), "on_card", False)  # packed weights show no storage


def _put_on_card(result):
    for x in tree_leaves(result):
        if isinstance(x, Tensor):
            x.untyped_storage().on_card = True
    return result


def _is_card(place):
    return _on_card(place) if isinstance(place, Tensor) else torch.device(place).type == "cuda"


def _moved(x, *arguments, **keywords):
    """`Tensor.to`."""
    given = [*arguments, *keywords.values()]
    place = next((each for each in given if isinstance(each, str | torch.device | Tensor)), x)
    dtype = next((getattr(each, "dtype", each) for each in given if isinstance(each, torch.dtype | Tensor)), x.dtype)
    if str(place) == "meta" if not isinstance(place, Tensor) else place.is_meta:
        return x.to("meta", dtype)
    copy = _is_card(place) != _on_card(x) or keywords.get("copy", False)
    result = x.to(dtype, copy=copy, memory_format=keywords.get("memory_format", torch.preserve_format))
    return _put_on_card(result) if _is_card(place) else result


class _Placement(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = dict(keywords or {}), getattr(function, "__name__", "")
        if name == "to":
            return _moved(*arguments, **keywords)
        if name == "pin_memory":
            return arguments[0].clone()
        if name == "cpu":
            return _moved(arguments[0], "cpu")
        tensors = [x for x in tree_leaves((arguments, keywords)) if isinstance(x, Tensor)]
        on_card = any(map(_on_card, tensors))
        if name == "__get__" and on_card:
            said = {"device": CARD, "is_cuda": True, "is_cpu": False}
            if (attribute := function.__self__.__name__) in said:
                return said[attribute]
        if on_card and name in ("numpy", "__array__"):
            raise TypeError("a tensor on the card cannot become a NumPy array")
        if (place := keywords.get("device")) is not None:
            on_card = _is_card(place)
            result = function(*arguments, **keywords | ({"device": "cpu"} if on_card else {}))
            return _put_on_card(torch.clone(result) if name == "as_tensor" else result) if on_card else result
        if name in _CROSSING:
            return function(*arguments, **keywords)
        if name in _INDEXING and _on_card(arguments[0]):
            tensors = [x for x in arguments[2:] if isinstance(x, Tensor)]
        if on_card and any(x.ndim and not _on_card(x) for x in tensors):
            raise RuntimeError(f"{name} got tensors on both the card and the CPU")
        result = function(*arguments, **keywords)
        return _put_on_card(result) if on_card else result


@contextmanager
def fake_card():
    """`device="cuda"` works inside, in fp32. A mode holds for one thread, so inference stays on the caller's."""
    stand_ins = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_name": lambda device=None: "a fake card",
        "get_device_capability": lambda device=None: (6, 0),
        "get_device_properties": lambda device: SimpleNamespace(total_memory=8 << 30),
        "device": lambda device: nullcontext(),
        "get_rng_state": lambda device: None,
        "set_rng_state": lambda state, device: None,
        "manual_seed": lambda seed: None,
        "synchronize": lambda device=None: None,
        "is_current_stream_capturing": lambda: False,
        "_lazy_init": lambda: None,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, stand_in in stand_ins.items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(torch.accelerator, "current_stream", lambda: SimpleNamespace(is_capturing=lambda: False))
        patch.setattr(torch.accelerator, "synchronize", lambda device: None)
        patch.setattr(devices, "_cuda_fault", lambda index: None)
        patch.setattr(inference, "map_ahead", lambda work, items, workers: map(work, items))
        with _Placement():
            yield
