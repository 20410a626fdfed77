"""Time and memory, measured so that contenders can be compared."""

import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from transom.ops.dispatch import reference_path
from transom.ops.linear import matmul

Job = Callable[[], object]
MIB = 1 << 20


def take_turns(jobs: Mapping[str, Job], rounds: int, device: torch.device) -> dict[str, list[float]]:
    """Each job's seconds in each round. Turns put drift in the machine's speed on all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for turn in range(-2, rounds):  # two to warm up
        for name, job in jobs.items():
            torch.get_device_module(device).synchronize()
            start = time.perf_counter()
            job()
            torch.get_device_module(device).synchronize()
            if turn >= 0:
                times[name].append(time.perf_counter() - start)
    return times


class _LiveBytes(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.live = self.peak = 0

    def _free(self, size: int) -> None:
        self.live -= size

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = operator(*args, **kwargs or {})
        given = {x.untyped_storage().data_ptr() for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)}
        for storage in (x.untyped_storage() for x in tree_leaves(out) if isinstance(x, Tensor)):
            if storage.data_ptr() not in given:
                self.live += storage.nbytes()
                weakref.finalize(storage, self._free, storage.nbytes())
        self.peak = max(self.peak, self.live)
        return out


def peak_mib(job: Job) -> float:
    """The most memory that the tensors which an eager `job` makes hold at one time."""
    with _LiveBytes() as counter:
        job()
    return counter.peak / MIB


def kept_mib(model: nn.Module, images: Tensor) -> float:
    """Activations that a forward pass keeps for the backward one, for each image."""
    weights, kept = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}, {}

    def note(x: Tensor) -> Tensor:
        kept[x.untyped_storage().data_ptr()] = x.untyped_storage()
        return x

    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        model.train()(images)
    return sum(storage.nbytes() for place, storage in kept.items() if place not in weights) / MIB / len(images)


def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """The best multiply-accumulates a second that large matrix products reach here."""
    size = 1536 if device.type == "cpu" else 8192
    x = torch.randn(size, size, device=device, dtype=dtype)
    times = take_turns({"default": lambda: x @ x.T, "ours": lambda: matmul(x, x)}, 5, device)
    return size**3 / min(min(seconds) for seconds in times.values())


def count_macs(run: Callable[[Tensor], object], shape: tuple[int, ...]) -> float:
    """Multiply-accumulates of `run(images)` on the reference path, from shapes alone. Pooling counts for nothing."""
    with FakeTensorMode(allow_non_fake_inputs=True), reference_path(), torch.enable_grad():
        images = torch.empty(shape)
        with FlopCounterMode(display=False) as counter:
            run(images)
    pooling = sum(sum(ops.values()) for name, ops in counter.get_flop_counts().items() if name.endswith(".attn.pool"))
    return (counter.get_total_flops() - pooling) / 2
