"""What lets the same plain code run eagerly, and be traced into one graph for every size."""

import importlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.fx import Proxy

Built = TypeVar("Built")
Function = TypeVar("Function", bound=Callable[..., Any])

_SMALL_MAP = 1 << 13  # tokens
_in_this_trace: dict[Hashable, Any] | None = None


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """Asked outside Dynamo, which in PyTorch 2.9 answers yes under `torch.compile` too."""
    return torch.compiler.is_exporting()


def is_eager(x: Tensor) -> bool:
    """Whether `x` is an ordinary tensor that no tracer, compiler or transform is following."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(x) is not Tensor:
        return False
    in_transform = getattr(torch._C, "_are_functorch_transforms_active", None)
    return in_transform is not None and not in_transform()


def is_fixed(size: int) -> bool:
    """Whether code may branch on `size`: it is no symbol in a graph that must serve other sizes."""
    return isinstance(size, int) and not (is_exporting() and torch.compiler.is_dynamo_compiling())


def at_least(size: int, least: int) -> int:
    """max(size, least), with no branch. Under `torch.jit.trace` a size is a tensor."""
    return cast(int, size.clamp(min=least) if isinstance(size, Tensor) else torch.sym_max(size, least))


def leaf(function: Function) -> Function:
    """Make a function one node of a `torch.fx` graph, which cannot follow arithmetic on sizes."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if isinstance(arguments[0], Proxy):
            return arguments[0].tracer.create_proxy("call_function", call, arguments, {})
        return function(*arguments)

    return cast(Function, call)


def packed(x: Tensor) -> Tensor:
    """`x.contiguous()`, without the question about sizes that `torch.export` would turn into a limit on them."""
    return x.clone(memory_format=torch.contiguous_format) if is_exporting() else x.contiguous()


def without_autocast(x: Tensor) -> AbstractContextManager[Any]:
    if isinstance(x, Proxy) or x.is_meta:
        return nullcontext()
    return torch.autocast(x.device.type, enabled=False)


def _tracing_for_export() -> bool:
    return is_exporting() and not torch.compiler.is_dynamo_compiling()


def any_size() -> AbstractContextManager[Any]:
    """Keep `torch.export` from assuming that a size is 1, or is not: a small image has one window."""
    if not _tracing_for_export():
        return nullcontext()
    return importlib.import_module("torch.fx.experimental._config").patch(backed_size_oblivious=True)


@contextmanager
def one_map_size() -> Iterator[None]:
    """Promise that every map here has one size, so that an exported graph builds what `for_size` gives only once."""
    global _in_this_trace
    if not _tracing_for_export():
        yield
        return
    _in_this_trace = {}
    try:
        yield
    finally:
        _in_this_trace = None


def _lasting(build: Callable[..., Any], height: int, width: int, setting: Hashable, device: torch.device) -> Any:
    # It must serve later calls too, with autograd and in any precision.
    with torch.inference_mode(False), without_autocast(torch.empty(0, device=device)):
        return build(height, width, setting, device)


# A folder has many sizes, and for a small map building costs as much as a block does.
_kept_small, _kept_large = lru_cache(512)(_lasting), lru_cache(64)(_lasting)


def for_size(build: Callable[[int, int, Any, torch.device], Built], x: Tensor, setting: Hashable) -> Built:
    """build(H, W, setting, device) for the map `x` (B, H, W, C). Indices and masks are kept for each size."""
    arguments = x.shape[1], x.shape[2], setting, x.device
    if is_eager(x):
        return (_kept_small if x.shape[1] * x.shape[2] <= _SMALL_MAP else _kept_large)(build, *arguments)
    if _in_this_trace is None:
        return build(*arguments)
    if (build, setting) not in _in_this_trace:
        _in_this_trace[build, setting] = build(*arguments)
    return _in_this_trace[build, setting]
