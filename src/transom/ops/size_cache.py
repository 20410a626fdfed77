"""Keeping what depends only on a map's size: indices, masks and averaging matrices."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.fx.experimental import _config as shape_config

from transom.ops.dispatch import is_eager

Built = TypeVar("Built")

_in_this_trace: dict[Hashable, Any] | None = None


def _tracing_for_export() -> bool:
    return torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling()


def any_size() -> AbstractContextManager[Any]:
    """Keep `torch.export` from assuming that a size is 1, or is not: a small image has one window."""
    if not _tracing_for_export():
        return nullcontext()
    return shape_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


@contextmanager
def one_map_size() -> Iterator[None]:
    """Promise that every map here has one size, so that an exported graph builds each of these things once."""
    global _in_this_trace
    if not _tracing_for_export():
        yield
        return
    _in_this_trace = {}
    try:
        yield
    finally:
        _in_this_trace = None


@lru_cache(maxsize=64)
def _kept(build: Callable[..., Any], height: int, width: int, setting: Hashable, device: torch.device) -> Any:
    # It must serve later calls too, with autograd and in any precision.
    with torch.inference_mode(False), torch.autocast(device.type, enabled=False):
        return build(height, width, setting, device)


def for_size(build: Callable[[int, int, Any, torch.device], Built], x: Tensor, setting: Hashable) -> Built:
    """build(H, W, setting, device) for the map `x` (B, H, W, C)."""
    arguments = x.shape[1], x.shape[2], setting, x.device
    if is_eager() and type(x) is Tensor:
        return _kept(build, *arguments)
    if _in_this_trace is None:
        return build(*arguments)
    if (build, setting) not in _in_this_trace:
        _in_this_trace[build, setting] = build(*arguments)
    return _in_this_trace[build, setting]
