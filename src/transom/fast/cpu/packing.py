"""Weights in the form that the CPU multiplies fastest, made again whenever they are written.

A write through `.data` changes no version counter. It does end a storage's copy-on-write state, though, so that state
serves as a mark that nothing has written since. With no second owner, ending it copies nothing.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from transom.fast.cpu.library import fork_safe_lock

Made = TypeVar("Made")

_MOST_ANSWERS = 2  # a layer asks about plain keys and about pooled ones

_made: WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, Any]] = WeakKeyDictionary()
_answers: WeakKeyDictionary[nn.Module, list[tuple[Tensor, list[object], Tensor]]] = WeakKeyDictionary()
_lock = fork_safe_lock()


def can_be_watched(weight: Tensor) -> bool:
    """A storage that NumPy, a mapped file or another process shares can change unseen."""
    storage = weight.untyped_storage()
    supported = hasattr(torch, "_lazy_clone") and hasattr(torch._C, "_is_cow_tensor")
    return supported and type(weight) is nn.Parameter and storage.resizable() and not storage.is_shared()


def derived(weight: Tensor, make: Callable[..., Made], *options: Hashable) -> Made:
    """make(weight, *options), kept until the weight is written."""
    if not can_be_watched(weight):
        return make(weight, *options)
    key = make, options, weight.storage_offset(), weight.shape, weight.stride()
    with _lock:
        kept = _made.setdefault(weight.untyped_storage(), {})
        if not torch._C._is_cow_tensor(weight):  # type: ignore[attr-defined]
            kept.clear()
        if key not in kept:
            kept[key] = make(weight, *options)
            torch._lazy_clone(weight)
        return kept[key]


def _new_mark(_: Tensor) -> object:
    return object()


def remembered(module: nn.Module, x: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor:
    """run(x), kept for the last few inputs, until a weight of `module` is written. `x` must never be changed."""
    marks, answers = [derived(weight, _new_mark) for weight in module.parameters()], _answers.get(module, [])
    for known, known_marks, answer in answers:
        if known is x and known_marks == marks:
            return answer
    _answers[module] = [(x, marks, answer := run(x)), *answers[: _MOST_ANSWERS - 1]]
    return answer
