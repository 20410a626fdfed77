"""The processor, as LLVM sees it. llvmlite is imported on first use, since a GPU has no need of it."""

from contextlib import suppress
from functools import cache
from typing import Any


@cache
def llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def _features() -> str:
    with suppress(RuntimeError):  # on some ARM systems LLVM lists none, and goes by the processor's name
        return llvm().get_host_cpu_features().flatten()
    return ""


def has_wide_registers() -> bool:
    """Whether there are 32 registers of 16 floats, as with AVX-512."""
    return "+avx512f" in _features().split(",")


def description() -> tuple[Any, ...]:
    """All that machine code depends on, but for its source."""
    return llvm().get_process_triple(), llvm().get_host_cpu_name(), _features(), llvm().llvm_version_info


def new_machine() -> Any:
    triple, cpu, features, _ = description()
    return llvm().Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)
