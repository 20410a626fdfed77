# mypy: ignore-errors
"""Kernels that take each token by itself: LayerNorm, GELU and a merge's taps. An item is a run of tokens."""

import math
from typing import NamedTuple

import numpy as np
from numba import float64

from transom.fast.cpu.kernels.rows import RowsView, finish, put, read, write
from transom.fast.cpu.kernels.vectors import (
    LANES,
    Floats,
    Int,
    Vector,
    exp2,
    inline,
    load,
    maximum,
    minimum,
    quintic,
    routine,
    splat,
    store,
    sum_lanes,
    where_below,
)


class Runs(NamedTuple):
    tokens: Int
    length: Int


@inline
def _tokens(runs: Runs, item: Int) -> range:
    return range(item * runs.length, min((item + 1) * runs.length, runs.tokens))


@inline
def _centre(row: Floats, width: Int, total: Vector, eps: float64) -> np.float32:
    """Take the mean from `row`, whose vectors add up to `total`, and return one over its deviation."""
    share = np.float32(1) / np.float32(width)
    mean, squares = sum_lanes(total) * share, splat(0.0)
    for channel in range(0, width, LANES):
        x = load(row + channel) - mean
        store(row + channel, x)
        squares += x * x
    return np.float32(1) / math.sqrt(sum_lanes(squares) * share + np.float32(eps))


@routine
def add_norm(
    item: Int, row: Floats, runs: Runs, x: RowsView, branch: RowsView, summed: RowsView,
    gain: Floats, bias: Floats, eps: float64, normed: RowsView,
) -> None:  # fmt: skip
    """summed = x + branch, and normed = LayerNorm(summed). `branch` and either output may be absent."""
    for token in _tokens(runs, item):
        total = splat(0.0)
        for channel in range(0, x.width, LANES):
            values = read(x, token, channel)
            if branch.address:
                values += read(branch, token, channel)
            if summed.address and summed.itemsize > 1:
                write(summed, token, channel, values)
            store(row + channel, values)
            total += values
        finish(summed, token, row)
        if normed.address:
            scale = _centre(row, x.width, total, eps)
            for channel in range(0, x.width, LANES):
                values = load(row + channel) * scale * load(gain + channel) + load(bias + channel)
                put(normed, token, channel, values, row)
            finish(normed, token, row)


@routine
def merge_taps(
    item: Int, row: Floats, runs: Runs, first: Int, height: Int, width: Int, x: RowsView, out: RowsView
) -> None:
    """What a 3x3 convolution of stride 2 reads of `x` (B, H, W, C), for its outputs from the `first` on."""
    for token in _tokens(runs, item):
        line, column = divmod(first + token, (width + 1) // 2)
        image, line = divmod(line, (height + 1) // 2)
        for tap in range(9):
            down, across = 2 * line + tap // 3 - 1, 2 * column + tap % 3 - 1
            is_inside, source = 0 <= down < height and 0 <= across < width, (image * height + down) * width + across
            for channel in range(0, x.width, LANES):
                put(out, token, tap * x.width + channel, read(x, source, channel) if is_inside else splat(0.0), row)
        finish(out, token, row)


@routine
def norm_backward(
    item: Int,
    row: Floats,
    runs: Runs,
    x: RowsView,
    gain: Floats,
    eps: float64,
    grad: RowsView,
    d_x: RowsView,
    sums: Floats,
) -> None:
    """`sums` (items, 2, C) starts at zero, and gets each item's share of the gain's and the bias's gradients."""
    width = x.width
    d_row, d_gain, d_bias = row + width, sums + 2 * item * width, sums + (2 * item + 1) * width
    for token in _tokens(runs, item):
        total = d_total = d_along = splat(0.0)
        for channel in range(0, width, LANES):
            values = read(x, token, channel)
            store(row + channel, values)
            total += values
        scale = _centre(row, width, total, eps)
        for channel in range(0, width, LANES):
            unit, d_out = load(row + channel) * scale, read(grad, token, channel)
            store(d_gain + channel, load(d_gain + channel) + d_out * unit)
            store(d_bias + channel, load(d_bias + channel) + d_out)
            d_unit = d_out * load(gain + channel)
            store(d_row + channel, d_unit)
            d_total += d_unit
            d_along += d_unit * unit
        mean, along = sum_lanes(d_total) / np.float32(width), sum_lanes(d_along) * scale / np.float32(width)
        for channel in range(0, width, LANES):
            write(d_x, token, channel, (load(d_row + channel) - mean - load(row + channel) * along) * scale)


# The chance that a standard normal exceeds t >= 0 is 2^p(t), for this fitted polynomial. GELU is within 1e-6 with it.
_LOG_TAIL = (-1.0, -1.15107016, -0.459368184, -0.052388065, 0.00730067982, -0.000502870828)
# The slope of t 2^p(t) is 2^p(t) times this one.
_TAIL_SLOPE = (1.0, *(power * math.log(2) * _LOG_TAIL[power] for power in range(1, 6)))


@routine
def gelu(item: Int, row: Floats, runs: Runs, x: RowsView, out: RowsView) -> None:
    for token in _tokens(runs, item):
        for channel in range(0, x.width, LANES):
            values = read(x, token, channel)
            size = abs(values)
            put(out, token, channel, maximum(splat(0.0), values) - size * exp2(quintic(size, _LOG_TAIL)), row)
        finish(out, token, row)


@routine
def gelu_backward(item: Int, row: Floats, runs: Runs, x: RowsView, out: RowsView, grad: RowsView) -> None:
    """Make the output again, and turn its gradient into the input's."""
    for token in _tokens(runs, item):
        for channel in range(0, x.width, LANES):
            values = read(x, token, channel)
            size = minimum(splat(16.0), abs(values))  # the tail is 0 well before this, and the slope stays finite
            tail = exp2(quintic(size, _LOG_TAIL))
            write(out, token, channel, maximum(splat(0.0), values) - size * tail)
            slope = tail * quintic(size, _TAIL_SLOPE)
            write(grad, token, channel, read(grad, token, channel) * where_below(values, 0.0, slope, 1.0 - slope))
