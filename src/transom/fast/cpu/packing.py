"""Weights in the form that the CPU multiplies fastest, made again whenever they are written.

A write through `.data` changes no version counter. It does end a storage's copy-on-write state, though, so that state
serves as a mark that nothing has written since. With no second owner, ending it copies nothing.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

Made = TypeVar("Made")

_made: WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, Any]] = WeakKeyDictionary()
_lock = threading.Lock()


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
