"""Weights in the form that the CPU multiplies fastest, made again whenever they are written.

A write through `.data` changes no version counter. It does end a storage's copy-on-write state, though, so that state
serves as a mark that nothing has written since. With no second owner, ending it copies nothing.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from transom.fast.cpu.library import fork_safe_lock
from transom.fast.dispatch import descendants, own_weights

Made = TypeVar("Made")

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


class _Answer(NamedTuple):
    question: Tensor
    weights: list[Tensor]
    answer: Tensor


_answers: WeakKeyDictionary[nn.Module, list[_Answer]] = WeakKeyDictionary()


def remembered(module: nn.Module, run: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """run(x), kept for the last two tensors `x`, which must never change. The weights are few, so they are compared."""
    weights, known = [each for child in descendants(module) for each in own_weights(child)], _answers.get(module, [])
    for each in known:
        if each.question is x and all(map(torch.equal, weights, each.weights)):
            return each.answer
    new = _Answer(x, [each.clone() for each in weights], run(x))
    _answers[module] = [new, *known[:1]]
    return new.answer
