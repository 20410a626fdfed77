"""When a fused layer may stand in for the plain one."""

from collections.abc import Iterable
from contextlib import ContextDecorator
from contextvars import ContextVar
from itertools import repeat

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual

from transom.ops.tracing import is_eager

KERNEL_DTYPES = (torch.float32, torch.bfloat16)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_ORDINARY = (nn.Parameter, Tensor)
_GLOBAL_HOOKS = tuple(f"_global{name}" for name in _HOOKS)

_choices: ContextVar[tuple[bool, ...]] = ContextVar("choices", default=(False,))  # the innermost comes last


class ChosenPath(ContextDecorator):
    """A choice between the plain and the fused layers. It can be entered many times, as checkpointing does."""

    def __init__(self, reference: bool) -> None:
        self.reference = reference

    def __enter__(self) -> None:
        _choices.set((*_choices.get(), self.reference))

    def __exit__(self, *_: object) -> None:
        _choices.set(_choices.get()[:-1])


def reference_path() -> ChosenPath:
    """Run plain PyTorch operators only, on this thread: for second derivatives, counting FLOPs and checking."""
    return ChosenPath(reference=True)


def wants_reference() -> bool:
    return _choices.get()[-1]


def may_fuse(x: Tensor) -> bool:
    """Whether nothing is following the operators that `x` goes through, but for ordinary autograd."""
    return is_eager(x) and not wants_reference() and x.numel() > 0 and unpack_dual(x).tangent is None


def compute_dtype(x: Tensor) -> torch.dtype:
    """The dtype in which a matrix product of `x` runs, autocast considered."""
    kind = x.device.type
    autocast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if autocast and x.dtype != torch.float64 else x.dtype


def suits_kernels(x: Tensor) -> bool:
    return x.is_cpu and x.dtype in KERNEL_DTYPES and compute_dtype(x) in KERNEL_DTYPES


def _any_hooks(holder: object, names: Iterable[str] = _HOOKS) -> bool:
    """PyTorch keeps hooks under private names. If one is gone, there may be a hook that cannot be seen."""
    return any(map(vars(holder).get, names, repeat(True)))


def has_global_hooks() -> bool:
    return _any_hooks(nn.modules.module, _GLOBAL_HOOKS)


def has_hooks(network: nn.Module) -> bool:
    """Whether a hook would run anywhere in `network`."""
    return has_global_hooks() or any(map(_any_hooks, [network, *descendants(network)]))


def descendants(module: nn.Module) -> list[nn.Module]:
    """Every module inside this one. It is asked at each call, and `modules()` takes several times as long."""
    found = [module]
    for each in found:
        found += [child for child in each._modules.values() if child is not None]
    return found[1:]


def own_weights(module: nn.Module) -> list[nn.Parameter]:
    return [each for each in module._parameters.values() if each is not None]


def weights_dtype(module: nn.Module) -> torch.dtype:
    """That of its first child with weights of its own."""
    while not (weights := own_weights(module)):
        module = next(
            child for child in module._modules.values() if child is not None and (child._parameters or child._modules)
        )
    return weights[0].dtype


def are_untouched(modules: list[nn.Module], device: torch.device) -> bool:
    """Whether the modules themselves have no hook and no replaced `forward`, and hold ordinary tensors on `device`."""
    for module in modules:
        if _any_hooks(module) or "forward" in vars(module):
            return False
        for weight in module._parameters.values():
            if weight is not None and (type(weight) not in _ORDINARY or weight.device != device):
                return False
    return True


def settings_of(module: nn.Module) -> tuple[object, ...]:
    """Its class, the options that PyTorch's layers list as constants, and its weights' shapes."""
    options = map(vars(module).get, getattr(type(module), "__constants__", ()))
    return type(module), *options, *[weight.shape for weight in module._parameters.values() if weight is not None]
