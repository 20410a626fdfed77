"""The compiled kernels, cached on disk as machine code. Unlike Numba's own cache, this one loads without Numba."""

import ctypes
import hashlib
import os
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from transom.fast.cpu import target

_INFERENCE_KERNELS = ("add_norm", "attend", "depthwise", "gelu", "merge_taps", "pool_keys")
_PIXELS_BEFORE_COMPILING = 1_200_000  # one image at a detector's size, or two dozen at a classifier's
_DIGEST_SIZE = 32
_NO_FOLDER = OSError, RuntimeError  # the second is for a user with no home


def fork_safe_lock() -> threading.Lock:
    """A lock that no child process inherits from a thread that holds it."""
    lock = threading.Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


_loaded: dict[str, Callable[[Any], None]] = {}
_lock = fork_safe_lock()
_pixels_seen = 0


@cache
def _linker() -> Any:
    return target.llvm().create_mcjit_compiler(target.llvm().parse_assembly(""), target.new_machine())


@cache
def _folder() -> Path:
    """One for each version of the kernels on each kind of processor, so that nothing stale is ever found."""
    here = Path(__file__).parent
    sources = [file.read_bytes() for file in (here / "compiler.py", *sorted(here.glob("kernels/*.py")))]
    identity = repr((sources, target.description()))
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root, "transom", "kernels", hashlib.sha256(identity.encode()).hexdigest()[:16])


def _read(name: str) -> bytes | None:
    """The cached code, unless it is missing or damaged."""
    with suppress(*_NO_FOLDER):
        stored = (_folder() / name).read_bytes()
        digest, code = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
        if hashlib.sha256(code).digest() == digest:
            return code
    return None


def _compile(name: str) -> bytes:
    from transom.fast.cpu.compiler import compile_kernel

    code = compile_kernel(name)
    with suppress(*_NO_FOLDER):  # where nothing can be written, each process compiles for itself
        _folder().mkdir(parents=True, exist_ok=True)
        (partial := _folder() / uuid.uuid4().hex).write_bytes(hashlib.sha256(code).digest() + code)
        partial.replace(_folder() / name)
    return code


def kernel(name: str) -> Callable[[Any], None]:
    """The kernel's entry point, compiled now if it is not in the cache."""
    if name not in _loaded:
        with _lock:
            if name not in _loaded:
                _linker().add_object_file(target.llvm().ObjectFileRef.from_data(_read(name) or _compile(name)))
                _linker().finalize_object()
                address = _linker().get_function_address(f"transom_{name}")
                _loaded[name] = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
    return _loaded[name]


def compile_kernels() -> None:
    """Have the CPU's inference kernels ready, so that every later call in this process uses them."""
    for name in _INFERENCE_KERNELS:
        kernel(name)


@cache
def _were_cached() -> bool:
    return all(map(_read, _INFERENCE_KERNELS))


def kernels_are_ready() -> bool:
    """Whether inference can use its kernels without compiling."""
    return all(name in _loaded for name in _INFERENCE_KERNELS) or _were_cached()


def compile_if_worthwhile(pixels: int) -> None:
    """Count work that went without the kernels, and compile them once there has been enough to repay the wait."""
    global _pixels_seen
    _pixels_seen += pixels
    if _pixels_seen > _PIXELS_BEFORE_COMPILING:
        compile_kernels()
