# mypy: ignore-errors
"""Window attention with its halo, bias, pooled keys and LePE. An item is one head of one row of windows.

Nothing is masked. A window is clipped to the map, and shifted windows are a grid that starts before the map's corner.
Logits are stored key by key with the queries along the vectors, so the softmax never adds across lanes. They
are in base 2.
"""

import math
from typing import NamedTuple

import numpy as np

from transom.fast.cpu.kernels.rows import RowsView, read, write
from transom.fast.cpu.kernels.vectors import (
    LANES,
    RUN,
    TILE_ROWS,
    Floats,
    Int,
    Ints,
    copy_run,
    exp2,
    first_lanes,
    inline,
    load,
    maximum,
    multiply_tile,
    routine,
    splat,
    store,
    sum_lanes,
    transpose_block,
)

_SCALE = LANES**-0.5  # a head is one vector wide
_TO_BASE_2 = math.log2(math.e)


class Grid(NamedTuple):
    height: Int
    width: Int
    heads: Int
    size: Int
    halo: Int
    top: Int  # where the first window starts: 0, or less if it is shifted
    left: Int
    rows: Int
    columns: Int
    pooled: Int
    # The sizes of scratch memory, with room for products and short copies to run past their ends:
    pitch: Int  # queries, rounded up to whole vectors
    most_keys: Int
    table_room: Int


class Bias(NamedTuple):
    """A tensor (B or 1, h or 1, N or 1, ...) and its first three strides, which are 0 where it broadcasts."""

    values: Floats
    image: Int
    head: Int
    window: Int


class Dcpe(NamedTuple):
    """What each window's mean(Q) is multiplied by. With it, the kernel makes the table and adds to the pooled bias."""

    near: Floats  # (h, d, table_room)
    far: Floats  # (n, h, d)
    which: Ints  # (N, P): of those n


class Operands(NamedTuple):
    qkv: RowsView
    table: Bias
    pooled_keys: Floats  # (B, h, P, d)
    pooled_values: Floats
    pooled_bias: Bias
    lepe: Floats  # (h, 10, d): nine taps and the bias
    dcpe: Dcpe


class Gradients(NamedTuple):
    """All but `qkv` start at zero, and have a part for each window or each row of windows."""

    qkv: RowsView
    table: Floats  # (B, h, N, S, S)
    pooled_keys: Floats  # (B, h, rows, P, d)
    pooled_values: Floats
    pooled_bias: Floats  # (B, h, N, P)
    lepe: Floats  # (B, h, rows, 10, d)


class _Patch(NamedTuple):
    top: Int
    left: Int
    height: Int
    width: Int
    first: Int  # the token at the corner


class _Scratch(NamedTuple):
    q: Floats  # (Q, d)
    out: Floats  # (Q, d)
    turned: Floats  # (d, pitch)
    inverse: Floats  # (pitch,): one over each query's sum of weights
    table: Floats
    k: Floats  # (P + K, d), with the pooled keys first
    v: Floats
    weights: Floats  # (P + K, pitch)
    rest: Floats


@inline
def _patch(grid: Grid, image: Int, row: Int, column: Int, margin: Int) -> _Patch:
    y, x = grid.top + row * grid.size, grid.left + column * grid.size
    top, left = max(y - margin, 0), max(x - margin, 0)
    bottom, right = min(y + grid.size + margin, grid.height), min(x + grid.size + margin, grid.width)
    return _Patch(top, left, bottom - top, right - left, (image * grid.height + top) * grid.width + left)


@routine
def _prepare(memory: Floats, grid: Grid, operands: Operands, image: Int, head: Int) -> _Scratch:
    """Divide up the scratch memory, and copy in the pooled keys."""
    queries, keys = (grid.pitch + RUN) * LANES, grid.most_keys * LANES
    table = memory + 4 * queries
    k = table + grid.table_room
    weights = k + 2 * keys
    shared = (image * grid.heads + head) * grid.pooled * LANES
    for index in range(0, grid.pooled * LANES, LANES):
        store(k + index, load(operands.pooled_keys + shared + index))
        store(k + keys + index, load(operands.pooled_values + shared + index))
    rest = weights + grid.most_keys * grid.pitch
    return _Scratch(
        memory, memory + queries, memory + 2 * queries, memory + 3 * queries, table, k, k + keys, weights, rest
    )


@routine
def _gather(target: Floats, source: RowsView, grid: Grid, patch: _Patch, channel: Int, scale: float) -> None:
    for y in range(patch.height):
        for x in range(patch.width):
            store(
                target + (y * patch.width + x) * LANES, read(source, patch.first + y * grid.width + x, channel) * scale
            )


@routine
def _scatter(
    target: RowsView, source: Floats, grid: Grid, patch: _Patch, channel: Int, scale: float, add: bool
) -> None:
    for y in range(patch.height):
        for x in range(patch.width):
            token, values = patch.first + y * grid.width + x, load(source + (y * patch.width + x) * LANES) * scale
            write(target, token, channel, values + read(target, token, channel) if add else values)


@routine
def _turn(target: Floats, source: Floats, queries: Int, pitch: Int) -> None:
    """(Q, d) -> (d, pitch)."""
    for query in range(0, queries, RUN):
        for lane in range(0, LANES, RUN):
            transpose_block(target + lane * pitch + query, pitch, source + query * LANES + lane, LANES)


@routine
def _keys_by_queries(out: Floats, add: bool, left: Floats, turned: Floats, keys: Int, queries: Int, pitch: Int) -> None:
    """out (keys, pitch) = left (keys, d) @ turned (d, pitch)."""
    for query in range(0, queries, LANES):
        for key in range(0, keys, TILE_ROWS):
            target = out + key * pitch + query
            multiply_tile(target, pitch, add, left + key * LANES, LANES, 1, turned + query, pitch, LANES)


@routine
def _weighted_sums(
    out: Floats, rows: Int, weights: Floats, row_stride: Int, stride: Int, terms: Floats, count: Int
) -> None:
    """out (rows, d) = weights (rows, count) @ terms (count, d)."""
    for row in range(0, rows, TILE_ROWS):
        multiply_tile(
            out + row * LANES, LANES, False, weights + row * row_stride, row_stride, stride, terms, LANES, count
        )


@inline
def _part(bias: Bias, image: Int, head: Int, window: Int) -> Floats:
    return bias.values + (image * bias.image + head * bias.head + window * bias.window)


@inline
def _offsets(grid: Grid) -> Int:
    return 2 * (grid.size + grid.halo) - 1


@inline
def _table_place(grid: Grid, own: _Patch, seen: _Patch, key_y: Int, key_x: Int) -> Int:
    """Where the table holds a key's bias for the window's first query."""
    offsets = _offsets(grid)
    return (own.top - seen.top - key_y + offsets // 2) * offsets + own.left - seen.left - key_x + offsets // 2


@inline
def _fill_pooled(s: _Scratch, grid: Grid, key: Int, logit: np.float32) -> None:
    for query in range(0, grid.pitch, LANES):
        store(s.weights + key * grid.pitch + query, splat(logit))


@routine
def _copy_biases(s: _Scratch, grid: Grid, table: Floats, pooled_bias: Floats) -> None:
    """An absent table stays zero."""
    for key in range(grid.pooled):
        _fill_pooled(s, grid, key, pooled_bias[key] * np.float32(_TO_BASE_2))
    if table:
        entries = _offsets(grid) ** 2
        whole = entries // LANES * LANES
        for index in range(0, whole, LANES):
            store(s.table + index, load(table + index) * _TO_BASE_2)
        for index in range(whole, entries):
            s.table[index] = table[index] * np.float32(_TO_BASE_2)


@routine
def _make_biases(s: _Scratch, grid: Grid, dcpe: Dcpe, mask: Floats, queries: Int, head: Int, window: Int) -> None:
    """DCPE's, from the queries that have been gathered and scaled."""
    total = splat(0.0)
    for query in range(queries):
        total += load(s.q + query * LANES)
    mean = total / np.float32(queries)
    for key in range(grid.pooled):
        vector = load(dcpe.far + (dcpe.which[window * grid.pooled + key] * grid.heads + head) * LANES)
        _fill_pooled(s, grid, key, mask[key] + sum_lanes(mean * vector))
    store(s.inverse, mean)  # it is free until the softmax
    near = dcpe.near + head * LANES * grid.table_room
    for index in range(0, grid.table_room, LANES):
        total = splat(0.0)
        for lane in range(LANES):
            total += load(near + lane * grid.table_room + index) * s.inverse[lane]
        store(s.table + index, total)


@routine
def _spread_table(s: _Scratch, grid: Grid, own: _Patch, seen: _Patch) -> None:
    """Start the logits of the window's own keys with their bias."""
    offsets = _offsets(grid)
    # A copy may run past the end of a row of queries, so this order leaves the start of the next row for later.
    for x in range((own.width - 1) // RUN * RUN, -1, -RUN):
        for key_y in range(seen.height):
            for key_x in range(seen.width):
                target = s.weights + (grid.pooled + key_y * seen.width + key_x) * grid.pitch + x
                source = s.table + _table_place(grid, own, seen, key_y, key_x) + x
                for _ in range(own.height):
                    copy_run(target, source)
                    target, source = target + own.width, source + offsets


@routine
def _attention_weights(
    s: _Scratch, grid: Grid, operands: Operands, own: _Patch, seen: _Patch, image: Int, head: Int, window: Int
) -> None:
    """Gather a window's Q, K and V, and make its softmax but for the division."""
    channel, channels, plain = head * LANES, grid.heads * LANES, grid.pooled * LANES
    queries, keys = own.height * own.width, grid.pooled + seen.height * seen.width
    _gather(s.q, operands.qkv, grid, own, channel, _SCALE * _TO_BASE_2)
    _gather(s.k + plain, operands.qkv, grid, seen, channels + channel, 1.0)
    _gather(s.v + plain, operands.qkv, grid, seen, 2 * channels + channel, 1.0)
    biased = bool(operands.table.values) or bool(operands.dcpe.near) or grid.pooled > 0
    if biased:
        pooled_bias = _part(operands.pooled_bias, image, head, window)
        if operands.dcpe.near:
            _make_biases(s, grid, operands.dcpe, pooled_bias, queries, head, window)
        else:
            _copy_biases(s, grid, _part(operands.table, image, head, window), pooled_bias)
        _spread_table(s, grid, own, seen)
    _turn(s.turned, s.q, queries, grid.pitch)
    _keys_by_queries(s.weights, biased, s.k, s.turned, keys, queries, grid.pitch)
    for query in range(0, queries, LANES):
        column, top, total = s.weights + query, splat(-math.inf), splat(0.0)
        for key in range(keys):
            top = maximum(load(column + key * grid.pitch), top)
        store(s.inverse + query, top)  # read from memory below, and summed afterwards, to spare registers
        for key in range(keys):
            store(column + key * grid.pitch, exp2(load(column + key * grid.pitch) - load(s.inverse + query)))
        for key in range(keys):
            total += load(column + key * grid.pitch)
        store(s.inverse + query, 1.0 / total)


@inline
def _taps(place: Int, length: Int) -> range:
    """Those of LePE's three taps on an axis that fall inside the window."""
    return range(1 if place == 0 else 0, 2 if place == length - 1 else 3)


@routine
def attend(item: Int, memory: Floats, grid: Grid, operands: Operands, out: RowsView) -> None:
    line, head = divmod(item, grid.heads)
    image, row = divmod(line, grid.rows)
    s, lepe = _prepare(memory, grid, operands, image, head), operands.lepe + head * 10 * LANES
    for column in range(grid.columns):
        own, seen = _patch(grid, image, row, column, 0), _patch(grid, image, row, column, grid.halo)
        _attention_weights(s, grid, operands, own, seen, image, head, row * grid.columns + column)
        keys = grid.pooled + seen.height * seen.width
        _weighted_sums(s.out, own.height * own.width, s.weights, 1, grid.pitch, s.v, keys)
        for y in range(own.height):
            for x in range(own.width):
                query = y * own.width + x
                values = load(s.out + query * LANES) * s.inverse[query]
                if operands.lepe:
                    values += load(lepe + 9 * LANES)
                    for down in _taps(y, own.height):
                        for across in _taps(x, own.width):
                            neighbour = query + (down - 1) * own.width + across - 1
                            values += load(lepe + (3 * down + across) * LANES) * load(s.v + neighbour * LANES)
                write(out, own.first + y * grid.width + x, head * LANES, values)


@routine
def _softmax_backward(s: _Scratch, d_logits: Floats, keys: Int, queries: Int, pitch: Int) -> None:
    """Finish the weights' division, and turn their gradients into those of the logits."""
    for query in range(0, queries, LANES):
        inverse, mean = load(s.inverse + query), splat(0.0)
        for key in range(keys):
            place = key * pitch + query
            weight = load(s.weights + place) * inverse
            store(s.weights + place, weight)
            mean += weight * load(d_logits + place)
        for key in range(keys):
            place = key * pitch + query
            store(d_logits + place, load(s.weights + place) * (load(d_logits + place) - mean))


@routine
def _table_backward(d_table: Floats, d_logits: Floats, grid: Grid, own: _Patch, seen: _Patch) -> None:
    offsets = _offsets(grid)
    for key_y in range(seen.height):
        for key_x in range(seen.width):
            source = d_logits + (grid.pooled + key_y * seen.width + key_x) * grid.pitch
            target = d_table + _table_place(grid, own, seen, key_y, key_x)
            for x in range(own.width):
                for y in range(own.height):
                    target[y * offsets + x] += source[y * own.width + x]


@routine
def _lepe_backward(d_lepe: Floats, d_v: Floats, lepe: Floats, v: Floats, d_out: Floats, own: _Patch) -> None:
    for y in range(own.height):
        for x in range(own.width):
            query = y * own.width + x
            grad = load(d_out + query * LANES)
            store(d_lepe + 9 * LANES, load(d_lepe + 9 * LANES) + grad)
            for down in _taps(y, own.height):
                for across in _taps(x, own.width):
                    tap, neighbour = (3 * down + across) * LANES, (query + (down - 1) * own.width + across - 1) * LANES
                    store(d_lepe + tap, load(d_lepe + tap) + grad * load(v + neighbour))
                    store(d_v + neighbour, load(d_v + neighbour) + grad * load(lepe + tap))


@routine
def _add_rows(target: Floats, source: Floats, rows: Int, scale: float) -> None:
    for index in range(0, rows * LANES, LANES):
        store(target + index, load(target + index) + load(source + index) * scale)


@routine
def attend_backward(
    item: Int, memory: Floats, grid: Grid, operands: Operands, grad: RowsView, d: Gradients, phase: Int, phases: Int
) -> None:
    """For the rows of windows `phase`, `phase + phases` and so on, whose halos must not meet."""
    line, head = divmod(item, grid.heads)
    image, turn = divmod(line, (grid.rows - phase + phases - 1) // phases)
    row, channel, channels = phase + turn * phases, head * LANES, grid.heads * LANES
    s, part = _prepare(memory, grid, operands, image, head), (image * grid.heads + head) * grid.rows + row
    d_out, d_logits, result = s.out, s.rest, s.rest + grid.most_keys * grid.pitch
    plain, shared, overlaps = result + grid.pooled * LANES, part * grid.pooled * LANES, grid.halo > 0
    for column in range(grid.columns):
        own, seen = _patch(grid, image, row, column, 0), _patch(grid, image, row, column, grid.halo)
        queries, keys = own.height * own.width, grid.pooled + seen.height * seen.width
        _attention_weights(s, grid, operands, own, seen, image, head, row * grid.columns + column)
        _gather(d_out, grad, grid, own, channel, 1.0)
        _turn(s.turned, d_out, queries, grid.pitch)
        _keys_by_queries(d_logits, False, s.v, s.turned, keys, queries, grid.pitch)
        _softmax_backward(s, d_logits, keys, queries, grid.pitch)

        window = part * grid.columns + column
        if d.table:
            _table_backward(d.table + window * _offsets(grid) ** 2, d_logits, grid, own, seen)
        for key in range(grid.pooled):
            total = splat(0.0)
            for query in range(0, queries, LANES):
                total += first_lanes(load(d_logits + key * grid.pitch + query), queries - query)
            d.pooled_bias[window * grid.pooled + key] = sum_lanes(total)

        _weighted_sums(result, queries, d_logits, 1, grid.pitch, s.k, keys)
        _scatter(d.qkv, result, grid, own, channel, _SCALE, False)

        _weighted_sums(result, keys, d_logits, grid.pitch, 1, s.q, queries)
        _add_rows(d.pooled_keys + shared, result, grid.pooled, 1 / _TO_BASE_2)
        _scatter(d.qkv, plain, grid, seen, channels + channel, 1 / _TO_BASE_2, overlaps)

        _weighted_sums(result, keys, s.weights, grid.pitch, 1, d_out, queries)
        _add_rows(d.pooled_values + shared, result, grid.pooled, 1.0)
        if operands.lepe:
            _lepe_backward(d.lepe + part * 10 * LANES, plain, operands.lepe + head * 10 * LANES, s.v, d_out, own)
        _scatter(d.qkv, plain, grid, seen, 2 * channels + channel, 1.0, overlaps)
