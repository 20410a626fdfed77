"""Choosing a device and a precision that suits it."""

import torch

from transom.errors import InputError, check_choice
from transom.ops import dispatch

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def pick_device(name: str = "auto") -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, found in present.items() if found))
    kind, _, index = name.partition(":")
    check_choice("device", kind, ["auto", *present])
    if not present.get(kind) or (index and not (index.isdigit() and int(index) < torch.cuda.device_count())):
        raise InputError(f"this machine has no device {name!r}; leave the device out to use the best one")
    return torch.device(name)


def training_precision(device: torch.device) -> str:
    """bf16 only where there are instructions for it: emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and dispatch.CPU_HAS_BF16 else "fp32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    mixed = precision != "fp32"
    return torch.autocast(device.type, DTYPES[precision] if mixed else None, enabled=mixed)
