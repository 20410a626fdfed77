"""Weights in the form that the CPU multiplies fastest, made again whenever they are written.

A write through `.data` changes no version counter. It does end a storage's copy-on-write state, though, so that state
serves as a mark that nothing has written since. With no second owner, ending it copies nothing.
"""

import ctypes
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from transom.fast.cpu.library import fork_safe_lock
from transom.fast.dispatch import descendants, own_weights

Made = TypeVar("Made")
_REMEMBERED = 8

_made: WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, Any]] = WeakKeyDictionary()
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
            with suppress(RuntimeError):  # pinned memory cannot be marked, so it is packed each time
                torch._lazy_clone(weight)
        return kept[key]


class Memo:
    """The last few things that were made of some weights."""

    def __init__(self, weights: list[bytes]) -> None:
        self.weights, self._made = weights, dict[Hashable, Tensor]()

    def __call__(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        if (made := self._made.get(key)) is None:
            made = make()
            self._made = dict(list(self._made.items())[-_REMEMBERED:]) | {key: made}  # others may be reading the old
        return made


_memos: WeakKeyDictionary[nn.Module, Memo] = WeakKeyDictionary()


def _bytes_of(weight: Tensor) -> bytes:
    """With no operator, each of which would hand Python's lock to another thread. NumPy's view would mark it shared."""
    dense = weight.contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.nbytes)


def memo_of(module: nn.Module) -> Memo:
    """A new one whenever its weights have changed. They must be few, since they are compared."""
    weights = [_bytes_of(each) for child in descendants(module) for each in own_weights(child)]
    if (memo := _memos.get(module)) is None or weights != memo.weights:
        memo = _memos[module] = Memo(weights)
    return memo
