"""The processes and hardware that a run uses."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState

from transom.console import log
from transom.engine.devices import pick_device, training_precision
from transom.engine.recipe import Running


@contextmanager
def accelerator_for(running: Running) -> Iterator[Accelerator]:
    """Join `torchrun`'s processes, if any. Precision is applied by the trainer, since a resumed run may change it."""
    threads = torch.get_num_threads()
    AcceleratorState._reset_state(reset_partial_state=True)  # or an earlier run in this process would fix the device
    accelerator = Accelerator(cpu=pick_device(running.device).type == "cpu", mixed_precision="no")
    try:
        yield accelerator
    finally:
        torch.set_num_threads(threads)
    accelerator.end_training()


def settle(running: Running, accelerator: Accelerator, before: dict[str, Any] | None) -> dict[str, Any]:
    """Fill in what `running` leaves to the machine, and describe all that a bit-for-bit repeat depends on."""
    device, cores = accelerator.device, os.cpu_count() or 1
    if running.precision == "auto":
        running.precision = training_precision(device)  # type: ignore[assignment]
    if running.threads is None:
        running.threads = before["threads"] if before and before["threads"] <= cores else torch.get_num_threads()
    torch.set_num_threads(running.threads)
    if running.workers is None:
        spare = cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")) - 1
        running.workers = 0 if device.type == "cpu" else max(0, min(8, spare))
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    now = running.model_dump(include={"precision", "threads", "device_batch", "compile"}) | {
        "device": f"{hardware} {torch.backends.cpu.get_cpu_capability()}" if device.type == "cpu" else hardware,
        "processes": accelerator.num_processes,
        "torch": str(torch.__version__),
    }
    if changes := [f"{key} {before[key]} -> {now[key]}" for key in now if before and before[key] != now[key]]:
        log.warning("warning: the run goes on, but no longer bit for bit: %s", ", ".join(changes))
    return now


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Yield a list that gains the first SIGTERM or Ctrl-C, so that the step can end. A second one acts at once."""
    caught: list[int] = []
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()

    def note(number: int, _: Any) -> None:
        caught.append(number)
        signal.signal(number, before[number])

    before: dict[int, Any] = {number: signal.signal(number, note) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
