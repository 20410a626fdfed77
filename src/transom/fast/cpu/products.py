"""Matrix products for inference, with packed weights: in float32, bf16 or int8."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from transom.fast import hardware
from transom.fast.cpu.launch import Rows, floats
from transom.fast.cpu.packing import can_be_watched, derived
from transom.fast.products import matmul, multiplies_with_onednn

_TYPICAL_TOKENS = 784  # oneDNN picks a layout for this many; it serves any number


class _Quantised(NamedTuple):
    packed: Tensor
    scales: Tensor  # (o,)
    zero_points: Tensor  # (o,), all zero
    sums: Tensor  # (o,): of each output's weights


def as_matrix(weight: Tensor) -> Tensor:
    """(o, i). A convolution's taps come in the order in which a channels-last map holds them."""
    return weight.permute(0, 2, 3, 1).flatten(1) if weight.ndim == 4 else weight


def _pack(weight: Tensor, dtype: torch.dtype) -> Tensor:
    matrix = as_matrix(weight).to(dtype, copy=True)
    if multiplies_with_onednn(weight.device, dtype) and hardware.has_operator("mkldnn", "_reorder_linear_weight"):
        return torch.ops.mkldnn._reorder_linear_weight(matrix, _TYPICAL_TOKENS)
    return matrix


def _quantise(weight: Tensor) -> _Quantised:
    """Without VNNI, two products are summed in 16 bits, which holds 255 * 64 * 2 and no more."""
    matrix, largest = as_matrix(weight).float(), 127 if hardware.cpu_has_vnni() else 64
    scales = matrix.abs().amax(1).clamp(min=1e-30) / largest
    steps = (matrix / scales[:, None]).round_()
    packed = torch.ops.onednn.qlinear_prepack(steps.to(torch.int8), [_TYPICAL_TOKENS, matrix.shape[1]])
    return _Quantised(packed, scales, torch.zeros_like(scales, dtype=torch.long), steps.sum(1) * scales)


def product(layer: nn.Linear | nn.Conv2d, x: Rows) -> Rows:
    """The layer on each token of `x`, in the format of `x`. A convolution takes a token that holds all its taps."""
    weight, bias, dtype = layer.weight, layer.bias, x.values.dtype
    if dtype == torch.uint8:
        packed, scales, zero_points, sums = derived(weight, _quantise)
        operands = x.values, 1.0, 0, packed, scales, zero_points, None, 1.0, 0
        values = torch.ops.onednn.qlinear_pointwise.default(*operands, torch.float32, "none", [], "")
        return Rows(values, x.ranges, sums, torch.zeros_like(sums) if bias is None else floats(bias))
    ready = weight.ndim == 2 and weight.dtype == dtype and not multiplies_with_onednn(weight.device, dtype)
    matrix = derived(weight, _pack, dtype) if can_be_watched(weight) and not ready else as_matrix(weight).to(dtype)
    if bias is not None and bias.dtype != dtype:
        bias = derived(bias, Tensor.to, dtype)
    return Rows(matmul(x.values, matrix, bias))
