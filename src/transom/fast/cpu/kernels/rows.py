# mypy: ignore-errors
"""Reading and writing tokens in float32, bf16 or int8."""

from typing import NamedTuple

import numpy as np

from transom.fast.cpu.kernels.vectors import (
    LANES,
    Floats,
    Int,
    Vector,
    floats_at,
    inline,
    load,
    load_bf16,
    max_lanes,
    maximum,
    min_lanes,
    minimum,
    routine,
    splat,
    store,
    store_bf16,
    store_bytes,
)


class RowsView(NamedTuple):
    """The compiled side of `launch.Rows`. The address is 0 for an operand that is absent."""

    address: Int
    itemsize: Int
    width: Int
    ranges: Floats
    sums: Floats
    bias: Floats


@inline
def read(rows: RowsView, token: Int, channel: Int) -> Vector:
    index = token * rows.width + channel
    if rows.itemsize == 2:
        return load_bf16(rows.address + 2 * index)
    x = load(floats_at(rows.address) + index)
    if rows.ranges:
        step, offset = rows.ranges[2 * token], rows.ranges[2 * token + 1]
        return x * step + (load(rows.sums + channel) * offset + load(rows.bias + channel))
    return x


@inline
def write(rows: RowsView, token: Int, channel: Int, x: Vector) -> None:
    """For float32 and bf16."""
    index = token * rows.width + channel
    if rows.itemsize == 2:
        store_bf16(rows.address + 2 * index, x)
    else:
        store(floats_at(rows.address) + index, x)


@inline
def put(rows: RowsView, token: Int, channel: Int, x: Vector, held: Floats) -> None:
    """`write` for any format. Int8 needs the token's range, so its values wait in `held` for `finish`."""
    if rows.itemsize == 1:
        store(held + channel, x)
    else:
        write(rows, token, channel, x)


@inline
def finish(rows: RowsView, token: Int, held: Floats) -> None:
    if rows.itemsize == 1:
        _quantise(rows, token, held)


@routine
def _quantise(rows: RowsView, token: Int, values: Floats) -> None:
    low = high = splat(0.0)
    for channel in range(0, rows.width, LANES):
        x = load(values + channel)
        low, high = minimum(low, x), maximum(high, x)
    least = min_lanes(low)
    # Zero, which most of GELU's outputs are close to, must fall on a step. One step is spared to move it there.
    step = (max_lanes(high) - least) * np.float32(1 / 254) + np.float32(1e-30)
    inverse = np.float32(1) / step
    zero = np.float32(np.int32(np.float32(0.99) - least * inverse))
    rows.ranges[2 * token], rows.ranges[2 * token + 1] = step, -zero * step
    for channel in range(0, rows.width, LANES):
        store_bytes(rows.address + token * rows.width + channel, load(values + channel) * inverse + zero)
