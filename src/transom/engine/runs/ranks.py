"""The processes of one run: a single one, or those that `torchrun` started."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from transom.engine.devices import pick_device
from transom.errors import InputError

T = TypeVar("T")
_LONGEST_WAIT = timedelta(days=1)  # for the first rank, while it scans the data, grafts or writes a report


@dataclass(frozen=True)
class Ranks:
    """Gradients go between devices. All else goes between hosts, where a long wait trips no watchdog."""

    device: torch.device
    index: int = 0
    count: int = 1
    hosts: Any = None  # the process group for that

    @property
    def first(self) -> bool:
        return self.index == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`, in rank order."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, self.hosts)
        return values

    def anywhere(self, *flags: bool) -> list[bool]:
        """Each flag, if any rank has it. Clocks and signals differ between ranks, but all must act together."""
        votes = torch.tensor(flags, dtype=torch.int32)
        if self.count > 1:
            dist.all_reduce(votes, group=self.hosts)
        return (votes > 0).tolist()

    def share_weights(self, network: nn.Module) -> None:
        """Give every rank the first one's."""
        if self.count > 1:
            network.load_state_dict(self.from_first(lambda: {k: x.cpu() for k, x in network.state_dict().items()}))

    def from_first(self, work: Callable[[], T]) -> T:
        """Do `work` on the first rank, and give every rank its result, or its complaint about the input."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None]
        if self.first:
            try:
                outcome[0] = work()
            except (InputError, OSError) as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome, group=self.hosts, src=0)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]


@contextmanager
def _output_as_errors() -> Iterator[None]:
    """In PyTorch 2.9, Gloo greets its peers on standard output, which is for results."""
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(output, 1)
        os.close(output)


@cache
@_output_as_errors()
def _host_group(backend: str) -> Any:
    if not dist.is_initialized():
        dist.init_process_group(backend)
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
    return dist.new_group(backend="gloo", timeout=_LONGEST_WAIT)


def join_ranks(device_name: str) -> Ranks:
    """Take this process's device, and join `torchrun`'s other processes, if any."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return Ranks(pick_device(device_name))
    if device_name.startswith("cuda:") and int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > 1:
        raise InputError("each process takes its own card; use --device cuda, and CUDA_VISIBLE_DEVICES to choose them")
    if device_name in ("auto", "cuda") and torch.cuda.is_available():
        device_name = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    device = pick_device("cpu" if device_name == "auto" else device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    hosts = _host_group(dist.get_default_backend_for_device(device))
    return Ranks(device, dist.get_rank(), dist.get_world_size(), hosts)
