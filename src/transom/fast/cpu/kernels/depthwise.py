# mypy: ignore-errors
"""Depthwise convolution. An item is 32 channels of a strip of rows, which it takes tile by tile."""

from typing import NamedTuple

from transom.fast.cpu.kernels.rows import RowsView, read, write
from transom.fast.cpu.kernels.vectors import LANES, Floats, Int, Vector, inline, load, routine, splat, store

_TILE = 15  # tokens on a side, as in `cpu.depthwise`


class Tiling(NamedTuple):
    height: Int
    width: Int
    kernel: Int
    strips: Int
    pitch: Int  # tokens in a row of the padded tile: two more than it needs, since sums are made in threes


@inline
def _locate(item: Int, tiling: Tiling, channels: Int) -> tuple[Int, Int, Int]:
    """The first token of the item's image, and its first row and channel."""
    strip, group = divmod(item, channels // LANES)
    image, row = divmod(strip, tiling.strips)
    return image * tiling.height * tiling.width, row * _TILE, group * LANES


@routine
def _copy_tile(
    tile: Floats, x: RowsView, tiling: Tiling, first: Int, top: Int, left: Int, channel: Int, margin: Int
) -> None:
    """With `margin` more tokens on every side, which are zero outside the map."""
    for row in range(min(_TILE, tiling.height - top) + 2 * margin):
        for column in range(min(_TILE, tiling.width - left) + 2 * margin):
            y, x_ = top + row - margin, left + column - margin
            inside = 0 <= y < tiling.height and 0 <= x_ < tiling.width
            values = read(x, first + y * tiling.width + x_, channel) if inside else splat(0.0)
            store(tile + (row * tiling.pitch + column) * LANES, values)


@routine
def depthwise(
    item: Int, scratch: Floats, tiling: Tiling, x: RowsView, weight: Floats, bias: Floats, skip: RowsView, out: RowsView
) -> None:
    """out = conv(x) + skip, for `weight` (C / 32, kernel, kernel, 32). `bias` and `skip` may be absent."""
    first, top, channel = _locate(item, tiling, x.width)
    sums, tile, taps = scratch, scratch + 3 * LANES, weight + channel * tiling.kernel**2
    for left in range(0, tiling.width, _TILE):
        _copy_tile(tile, x, tiling, first, top, left, channel, tiling.kernel // 2)
        columns = min(_TILE, tiling.width - left)
        for row in range(min(_TILE, tiling.height - top)):
            for column in range(0, columns, 3):
                a = b = c = load(bias + channel) if bias else splat(0.0)
                for down in range(tiling.kernel):
                    for across in range(tiling.kernel):
                        tap = load(taps + (down * tiling.kernel + across) * LANES)
                        source = tile + ((row + down) * tiling.pitch + column + across) * LANES
                        a += tap * load(source)
                        b += tap * load(source + LANES)
                        c += tap * load(source + 2 * LANES)
                _store_three(sums, a, b, c)
                for index in range(min(3, columns - column)):
                    token, values = (
                        first + (top + row) * tiling.width + left + column + index,
                        load(sums + index * LANES),
                    )
                    write(out, token, channel, values + read(skip, token, channel) if skip.address else values)


@inline
def _store_three(place: Floats, a: Vector, b: Vector, c: Vector) -> None:
    store(place, a)
    store(place + LANES, b)
    store(place + 2 * LANES, c)


@routine
def depthwise_weight_gradient(
    item: Int, scratch: Floats, tiling: Tiling, x: RowsView, grad: RowsView, d_weight: Floats
) -> None:
    """`d_weight` (items, kernel, kernel, 32) starts at zero, and gets each item's share."""
    first, top, channel = _locate(item, tiling, x.width)
    sums, grads, kernel = scratch, scratch + 3 * LANES, tiling.kernel
    tile = grads + _TILE * tiling.pitch * LANES
    for left in range(0, tiling.width, _TILE):
        _copy_tile(tile, x, tiling, first, top, left, channel, kernel // 2)
        _copy_tile(grads, grad, tiling, first, top, left, channel, 0)
        for down in range(kernel):
            for across in range(0, kernel, 3):
                a = b = c = splat(0.0)
                for row in range(min(_TILE, tiling.height - top)):
                    for column in range(min(_TILE, tiling.width - left)):
                        d_out = load(grads + (row * tiling.pitch + column) * LANES)
                        source = tile + ((row + down) * tiling.pitch + column + across) * LANES
                        a += d_out * load(source)
                        b += d_out * load(source + LANES)
                        c += d_out * load(source + 2 * LANES)
                _store_three(sums, a, b, c)
                for index in range(min(3, kernel - across)):
                    target = d_weight + ((item * kernel + down) * kernel + across + index) * LANES
                    store(target, load(target) + load(sums + index * LANES))
