"""Calling a kernel, on as many threads as PyTorch has for the caller."""

import ctypes
import struct
from array import array
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from transom.fast.cpu.library import kernel

LANES = 32  # floats in the kernels' vectors


class Rows(NamedTuple):
    """Tokens (..., C) as a kernel reads or writes them: in float32, in bf16, or as bytes.

    A byte stands for byte * step + offset, with its token's step and offset in `ranges` (tokens, 2). A product of
    bytes carries their `ranges` on, and stands for value * step + offset * terms[0] + terms[1].
    """

    values: Tensor
    ranges: Tensor | None = None
    terms: Tensor | None = None  # (2, C): the sum of each output's weights, and its bias


NO_ROWS = (0, 0, 0, None, None)


def floats(x: Tensor) -> Tensor:
    """`x` as a kernel takes anything that is not `Rows`."""
    return x.float().contiguous()


def _words(arguments: Iterable[Any], words: "array[int]") -> None:
    for each in arguments:
        if isinstance(each, int):
            words.append(each)
        elif each is None:
            words.append(0)
        elif isinstance(each, Rows):
            assert each.values.is_contiguous() and each.values.is_cpu
            words.extend((each.values.data_ptr(), each.values.element_size(), each.values.shape[-1]))
            _words(each[1:], words)
        elif isinstance(each, tuple):
            _words(each, words)
        elif isinstance(each, float):
            words.frombytes(struct.pack("d", each))
        else:
            assert each.is_contiguous() and each.is_cpu and each.dtype == torch.float32
            words.append(each.data_ptr())


def _on_new_threads(function: Any, call: int, threads: int, _: int) -> None:
    with ThreadPoolExecutor(threads) as pool:
        pool.map(function, [call] * threads)


@cache
def _in_parallel() -> Callable[[Any, int, int, int], None]:
    """OpenMP's way onto PyTorch's threads. They spin between its operators, so others would fight them for cores."""
    for file in Path(torch.__file__).parent.glob("lib/libtorch_cpu.*"):
        if start := getattr(ctypes.CDLL(str(file)), "GOMP_parallel", None):
            start.argtypes, start.restype = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint), None
            return start
    return _on_new_threads


def launch(name: str, items: int, scratch_size: int, *arguments: Any) -> None:
    """Run the kernel `name` on each of `items`. Each thread gets `scratch_size` floats, which start at zero."""
    function, threads = kernel(name), torch.get_num_threads() if items > 1 else 1
    scratch = torch.empty(threads, scratch_size, dtype=torch.float32, device="cpu")
    words = array("q", (0, 0, items, scratch.data_ptr(), scratch_size))
    _words(arguments, words)
    if threads > 1:
        _in_parallel()(function, words.buffer_info()[0], threads, 0)
    else:
        function(words.buffer_info()[0])
