"""Calling a kernel, on as many threads as PyTorch has for the caller."""

import ctypes
import os
import struct
import threading
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from transom.fast.cpu.library import kernel

LANES = 32  # floats in the kernels' vectors
CPU = torch.device("cpu")


class Rows(NamedTuple):
    """Tokens (..., C) as a kernel reads or writes them: in float32, in bf16, or as bytes.

    A byte stands for byte * step + offset, with its token's step and offset in `ranges` (tokens, 2). A product of
    bytes carries their `ranges` on, and stands for value * step + offset * sums + bias.
    """

    values: Tensor
    ranges: Tensor | None = None
    sums: Tensor | None = None  # (C,): of each output's weights
    bias: Tensor | None = None


NO_ROWS = (0, 0, 0, 0, 0, 0)
Argument = Rows | Tensor | tuple[int, ...] | float | None  # a kernel reads them as one run of 64-bit words


def floats(x: Tensor) -> Tensor:
    """`x` as a kernel takes anything that is not `Rows`."""
    return (x if x.dtype is torch.float32 else x.float()).contiguous()


def _address(x: Tensor) -> int:
    assert x.dtype is torch.float32 and x.is_cpu and x.is_contiguous()
    return x.data_ptr()


def _words(arguments: tuple[Any, ...]) -> list[int]:
    words: list[int] = []
    for argument in arguments:
        if argument is None:
            words.append(0)
        elif type(argument) is Rows:
            values, width = argument.values, argument.values.shape[-1]
            assert values.is_contiguous() and values.is_cpu and width % LANES == 0
            words += values.data_ptr(), values.itemsize, width
            words += [0 if each is None else _address(each) for each in argument[1:]]
        elif isinstance(argument, tuple):
            words += argument
        elif type(argument) is float:
            words += struct.unpack("q", struct.pack("d", argument))
        else:
            words.append(_address(argument))
    return words


Parallel = Callable[[Any, int, int], None]  # calls a C function with one pointer, on this many threads at once


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, so it gets a pool of its own."""
    return ThreadPoolExecutor(threads)


def _on_own_threads(function: Any, call: int, threads: int) -> None:
    list(_pool(os.getpid(), threads).map(function, [call] * threads))


def _through_gomp(start: Any) -> Parallel:
    start.argtypes, start.restype = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint), None
    return lambda function, call, threads: start(function, call, threads, 0)


def _through_vcomp(library: ctypes.CDLL) -> Parallel:
    """The two calls that MSVC makes for a parallel region."""

    def start(function: Any, call: int, threads: int) -> None:
        library._vcomp_set_num_threads(threads)
        library._vcomp_fork(True, 1, function, ctypes.c_void_p(call))

    return start


@cache
def _in_parallel() -> Parallel:
    """OpenMP's way onto PyTorch's threads. They spin between its operators, so others would fight them for cores."""
    folder = Path(torch.__file__).parent / "lib"
    for file in folder.glob("libtorch_cpu.*"):
        if start := getattr(ctypes.CDLL(str(file)), "GOMP_parallel", None):
            return _through_gomp(start)
    if (file := folder / "libiomp5md.dll").is_file():  # Windows looks for a name only in the DLL that defines it
        return _through_vcomp(ctypes.CDLL(str(file)))
    return _on_own_threads


_own = threading.local()


def _scratch(size: int) -> int:
    """The address of so many floats, which serve all this thread's calls."""
    if not hasattr(_own, "scratch") or _own.scratch.numel() < size:
        _own.scratch = torch.empty(size, dtype=torch.float32, device=CPU)
    return _own.scratch.data_ptr()


def launch(name: str, items: int, scratch_size: int, *arguments: Argument) -> None:
    """Run the kernel `name` on each of `items`. Each thread gets `scratch_size` floats, which start at zero."""
    function, threads = kernel(name), torch.get_num_threads() if items > 1 else 1
    words = array("q", [0, 0, items, _scratch(threads * scratch_size), scratch_size, *_words(arguments)])
    if threads > 1:
        _in_parallel()(function, words.buffer_info()[0], threads)
    else:
        function(words.buffer_info()[0])
