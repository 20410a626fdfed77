"""The precisions of inference, and which one suits a device."""

import torch

from transom.errors import InputError, check_choice
from transom.fast import hardware

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = ("auto", *DTYPES, "int8")


def resolve_precision(name: str, device: torch.device | str) -> str:
    """`name`, checked against the device. `auto` is bf16 or fp16 where the hardware is fast at it, or else fp32."""
    check_choice("precision", name, PRECISIONS)
    device = torch.device(device)
    if name == "int8" and not (device.type == "cpu" and hardware.cpu_has_int8()):
        raise InputError("int8 runs only on x86 CPUs with AVX2; add --device cpu, or choose another precision")
    if name != "auto":
        return name
    if device.type == "cuda":  # tensor cores came with version 7, and took bf16 from version 8
        major = torch.cuda.get_device_capability(device)[0]
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    return "bf16" if device.type == "cpu" and hardware.cpu_has_bf16() else "fp32"


def autocast(device: torch.device | str, precision: str) -> torch.autocast:
    """The context to run a network in, on each thread. With int8, what is not quantised runs as with `auto`."""
    precision = resolve_precision("auto", device) if precision == "int8" else precision
    mixed = precision != "fp32"
    return torch.autocast(torch.device(device).type, DTYPES[precision] if mixed else None, enabled=mixed)
