"""Time and memory, measured so that contenders can be compared."""

import time
import weakref
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from transom.fast import reference_path
from transom.fast.products import matmul

Contender = Callable[[], object]
MIB = 1 << 20


def _wait_for(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def take_turns(jobs: Mapping[str, Contender], rounds: int, device: torch.device) -> dict[str, list[float]]:
    """Each job's seconds in each round. Turns put drift in the machine's speed on all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for turn in range(-2, rounds):  # two to warm up
        for name, job in jobs.items():
            _wait_for(device)
            start = time.perf_counter()
            job()
            _wait_for(device)
            if turn >= 0:
                times[name].append(time.perf_counter() - start)
    return times


def peak_mib(job: Contender) -> float:
    """The most memory that the tensors which an eager `job` makes hold at one time."""
    from torch.utils._python_dispatch import TorchDispatchMode  # private, so nothing else depends on them
    from torch.utils._pytree import tree_leaves

    changes = [0]

    def storages(values: object) -> set[torch.UntypedStorage]:
        return {x.untyped_storage() for x in tree_leaves(values) if isinstance(x, Tensor) and not x.is_mkldnn}

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            out = operator(*args, **kwargs or {})
            for storage in storages(out) - storages((args, kwargs)):
                changes.append(storage.nbytes())
                weakref.finalize(storage, changes.append, -storage.nbytes())
            return out

    with Counter():
        job()
    return max(accumulate(changes)) / MIB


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
    from torch._subclasses import FakeTensorMode  # private, so nothing else depends on it

    with FakeTensorMode(allow_non_fake_inputs=True), reference_path(), torch.enable_grad():
        images = torch.empty(shape)
        with FlopCounterMode(display=False) as counter:
            run(images)
    pooling = sum(sum(ops.values()) for name, ops in counter.get_flop_counts().items() if name.endswith(".attn.pool"))
    return (counter.get_total_flops() - pooling) / 2
