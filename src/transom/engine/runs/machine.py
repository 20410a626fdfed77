"""How a run uses the machine that it finds itself on."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from transom.console import log
from transom.engine.devices import training_precision
from transom.engine.recipe import Running
from transom.engine.runs.ranks import Ranks
from transom.fast import compile_kernels, resolve_precision
from transom.fast.hardware import cpu_has_int8
from transom.version import __version__


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"cpu {torch.backends.cpu.get_cpu_capability()}" if device.type == "cpu" else device.type


def suit_to_machine(running: Running, device: torch.device, before: dict[str, Any]) -> Running:
    """Fill in the precision, threads and workers. `before` describes the machine that the run last had, if any."""
    cores = os.cpu_count() or 1
    spare = cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")) - 1
    chosen = {
        "precision": training_precision(device),
        "probe_precision": "int8" if device.type == "cpu" and cpu_has_int8() else resolve_precision("auto", device),
        "threads": before["threads"] if before and before["threads"] <= cores else torch.get_num_threads(),
        "workers": 0 if device.type == "cpu" else max(0, min(8, spare)),
    }
    if running.precision == "fp32" and not before:  # whoever asks for it wants it throughout
        chosen["probe_precision"] = "fp32"
    resolve_precision(running.probe_precision, device)
    return running.model_copy(update={k: v for k, v in chosen.items() if getattr(running, k) in (None, "auto")})


def describe_machine(running: Running, ranks: Ranks) -> dict[str, Any]:
    """All that a bit-for-bit repeat depends on."""
    return running.model_dump(include={"precision", "threads", "device_batch", "compile"}) | {
        "device": hardware_name(ranks.device),
        "processes": ranks.count,
        "torch": str(torch.__version__),
        "transom": __version__,
    }


def announce_changes(before: dict[str, Any], now: dict[str, Any]) -> None:
    if changes := [f"{key} {value} -> {now[key]}" for key, value in before.items() if value != now[key]]:
        log.warning("warning: the run goes on, but no longer bit for bit: %s", ", ".join(changes))


@contextmanager
def using_machine(running: Running, device: torch.device) -> Iterator[None]:
    """Set the threads and the current card for a run. Afterwards the caller has its own, and its random state."""
    threads, python_state, numpy_state = torch.get_num_threads(), random.getstate(), np.random.get_state()
    on_card = device.type == "cuda"
    torch.set_num_threads(running.threads or threads)
    try:
        if device.type == "cpu":
            compile_kernels()  # or the last bits of a result would depend on whether they were cached
        with (
            torch.cuda.device(device) if on_card else nullcontext(),
            torch.random.fork_rng([device] if on_card else []),
            torch.enable_grad(),
        ):
            yield
    finally:
        torch.set_num_threads(threads)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
