"""Choosing a device and a precision that suits it."""

import shutil
from functools import cache

import torch

from transom.console import log
from transom.errors import InputError, check_choice
from transom.fast import cpu_has_bf16

_MEND = "https://pytorch.org/get-started/locally gives the command that installs one that can"


@cache
def _cuda_fault(index: int) -> str | None:
    """Why the installed PyTorch cannot use this card. It may list one that it has no kernels for."""
    if not torch.cuda.is_available():
        return "it is a build for the CPU" if torch.version.cuda is None else "it finds no card and driver that suit it"
    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except RuntimeError as error:
        if not is_out_of_memory(error):  # another PyTorch would not mend a busy card
            return str(error).partition("\n")[0]
    return None


def _unusable(index: int) -> str:
    return f"PyTorch {torch.__version__} cannot use device 'cuda:{index}' ({_cuda_fault(index)}); {_MEND}"


def _best_device() -> torch.device:
    # A PyTorch that is built for the CPU, or for a newer driver, sees no card; the driver's own tool gives it away.
    cards = torch.cuda.device_count() if torch.cuda.is_available() else int(bool(shutil.which("nvidia-smi")))
    for index in range(cards):
        if not _cuda_fault(index):
            return torch.device("cuda", index)
        log.warning("warning: %s", _unusable(index))
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def pick_device(name: str = "auto") -> torch.device:
    """The device called `name`, or an error. A card always comes with its number."""
    if name == "auto":
        return _best_device()
    kind, _, number = str(name).partition(":")
    check_choice("device", kind, ["auto", "cuda", "mps", "cpu"])
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    number = number or "0"
    if not number.isdecimal() or int(number) >= counts.get(kind, 0):
        mend = f". If it has an NVIDIA card, this PyTorch cannot use it; {_MEND}" * (
            kind == "cuda" and not counts[kind]
        )
        raise InputError(f"this machine has no device {name!r}; leave the device out to use the best one{mend}")
    if kind != "cuda":
        return torch.device(kind)
    if _cuda_fault(int(number)):
        raise InputError(_unusable(int(number)))
    return torch.device(kind, int(number))


def training_precision(device: torch.device) -> str:
    """bf16 only where there are instructions for it: emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        has_bf16 = torch.version.hip or torch.cuda.get_device_capability(device)[0] >= 8
        return "bf16" if has_bf16 else "fp16"
    return "bf16" if device.type == "cpu" and cpu_has_bf16() else "fp32"


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA's allocator has an error class of its own."""
    signs = "out of memory", "can't allocate memory", "not enough memory", "_ALLOC_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)
