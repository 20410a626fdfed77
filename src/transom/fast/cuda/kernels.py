# mypy: ignore-errors
"""Triton kernels for window attention. One program serves one head of one window, and its weights never leave it.

Keys come in blocks: first the window's plain keys, read from the map by index, then the pooled ones.
"""

import triton
import triton.language as tl


@triton.jit
def _rows(base, tokens, stride, mask, D: tl.constexpr):
    return tl.load(base + tokens[:, None] * stride + tl.arange(0, D)[None, :], mask=mask[:, None], other=0.0)


@triton.jit
def _program(heads, count, queries, real, SIZE: tl.constexpr, QB: tl.constexpr):
    """This program's image, head and window, and its queries' places, tokens and reality."""
    program = tl.program_id(0).to(tl.int64)
    head, window, image = program % heads, program // heads % count, program // heads // count
    place = tl.arange(0, QB)
    inside = place < SIZE * SIZE
    tokens = tl.load(queries + window * SIZE * SIZE + place, mask=inside, other=0)
    is_real = tl.load(real + window * SIZE * SIZE + place, mask=inside, other=0) != 0
    return image, head, window, place, tokens, is_real


@triton.jit
def _plain_block(
    start, q, place, is_real, keys, allowed, allowed_stride, table, qkv, channels, scale,
    SIZE: tl.constexpr, SPAN: tl.constexpr, HAS_TABLE: tl.constexpr, KB: tl.constexpr, D: tl.constexpr,
):  # fmt: skip
    """A block of plain keys: logits, keys, values, their tokens, which pairs count, and their places in the table."""
    key = start + tl.arange(0, KB)
    exists = key < SPAN * SPAN
    tokens = tl.load(keys + key, mask=exists, other=0)
    k = _rows(qkv + channels, tokens, 3 * channels, exists, D)
    v = _rows(qkv + 2 * channels, tokens, 3 * channels, exists, D)
    pairs = is_real[:, None] & exists[None, :]
    pairs = tl.load(allowed + place[:, None] * allowed_stride + key[None, :], mask=pairs, other=0) != 0
    logits = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
    down = place[:, None] // SIZE + SPAN - 1 - key[None, :] // SPAN
    offset = down * (SIZE + SPAN - 1) + place[:, None] % SIZE + SPAN - 1 - key[None, :] % SPAN
    if HAS_TABLE:
        logits += tl.load(table + offset, mask=pairs, other=0.0)
    return tl.where(pairs, logits, float("-inf")), k, v, tokens, pairs, offset


@triton.jit
def _pooled_block(start, q, is_real, keys, values, bias, scale, pooled, KB: tl.constexpr, D: tl.constexpr):
    key = start + tl.arange(0, KB)
    exists = key < pooled
    k, v = _rows(keys, key, D, exists, D), _rows(values, key, D, exists, D)
    logits = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
    logits += tl.load(bias + key, mask=exists, other=float("-inf"))[None, :]
    return tl.where(is_real[:, None], logits, float("-inf")), k, v, key, exists


@triton.jit
def _absorb(logits, v, top, total, mixed):
    """One step of an online softmax."""
    new_top = tl.maximum(top, tl.max(logits, 1))
    weights, fade = tl.exp(logits - new_top[:, None]), tl.exp(top - new_top)
    mixed = mixed * fade[:, None] + tl.dot(weights.to(v.dtype), v, input_precision="ieee")
    return new_top, total * fade + tl.sum(weights, 1), mixed


@triton.jit
def forward_kernel(
    qkv, table, pooled_keys, pooled_values, pooled_bias, queries, real, keys, allowed, out, log_total,
    tokens_a_map, heads, count, pooled, allowed_window, allowed_query,
    table_image, table_head, table_window, bias_image, bias_head, bias_window, scale,
    SIZE: tl.constexpr, SPAN: tl.constexpr, HAS_TABLE: tl.constexpr, HAS_POOLED: tl.constexpr,
    QB: tl.constexpr, KB: tl.constexpr, D: tl.constexpr,
):  # fmt: skip
    image, head, window, place, tokens, is_real = _program(heads, count, queries, real, SIZE, QB)
    channels = heads * D
    qkv += image * tokens_a_map * 3 * channels + head * D
    table += image * table_image + head * table_head + window * table_window
    q = _rows(qkv, tokens, 3 * channels, is_real, D)
    # The running maximum starts finite, so that a block of masked keys gives zeros and not NaN.
    top, total, mixed = tl.full([QB], -1e30, tl.float32), tl.zeros([QB], tl.float32), tl.zeros([QB, D], tl.float32)
    for start in tl.static_range(0, SPAN * SPAN, KB):
        logits, _k, v, _tokens, _pairs, _offset = _plain_block(
            start, q, place, is_real, keys + window * SPAN * SPAN, allowed + window * allowed_window, allowed_query,
            table, qkv, channels, scale, SIZE, SPAN, HAS_TABLE, KB, D,
        )  # fmt: skip
        top, total, mixed = _absorb(logits, v, top, total, mixed)
    if HAS_POOLED:
        shared = (image * heads + head) * pooled * D
        pooled_bias += image * bias_image + head * bias_head + window * bias_window
        for first in range(0, pooled, KB):
            far, _far_k, far_v, _key, _exists = _pooled_block(
                first, q, is_real, pooled_keys + shared, pooled_values + shared, pooled_bias, scale, pooled, KB, D
            )
            top, total, mixed = _absorb(far, far_v, top, total, mixed)
    total = tl.where(is_real, total, 1.0)
    row = (image * tokens_a_map + tokens) * heads + head
    result = (mixed / total[:, None]).to(out.dtype.element_ty)
    tl.store(out + row[:, None] * D + tl.arange(0, D)[None, :], result, mask=is_real[:, None])
    tl.store(log_total + row, top + tl.log(total), mask=is_real)


@triton.jit
def _gradients(logits, q, k, v, d_out, log_total, centre, scale):
    """For one block of keys: the gradients of its logits, of the queries, of its keys and of its values."""
    weights = tl.exp(logits - log_total[:, None])
    d_logits = weights * (tl.dot(d_out, tl.trans(v), input_precision="ieee") - centre[:, None])
    scaled = (d_logits * scale).to(q.dtype)
    d_q, d_k = tl.dot(scaled, k, input_precision="ieee"), tl.dot(tl.trans(scaled), q, input_precision="ieee")
    return d_logits, d_q, d_k, tl.dot(tl.trans(weights.to(q.dtype)), d_out, input_precision="ieee")


@triton.jit
def backward_kernel(
    qkv, table, pooled_keys, pooled_values, pooled_bias, queries, real, keys, allowed, out, log_total,
    grad, d_qkv, d_table, d_pooled_keys, d_pooled_values, d_pooled_bias,
    tokens_a_map, heads, count, pooled, allowed_window, allowed_query,
    table_image, table_head, table_window, bias_image, bias_head, bias_window, scale,
    SIZE: tl.constexpr, SPAN: tl.constexpr, HAS_TABLE: tl.constexpr, HAS_POOLED: tl.constexpr,
    QB: tl.constexpr, KB: tl.constexpr, D: tl.constexpr,
):  # fmt: skip
    image, head, window, place, tokens, is_real = _program(heads, count, queries, real, SIZE, QB)
    channels, lanes = heads * D, tl.arange(0, D)[None, :]
    qkv += image * tokens_a_map * 3 * channels + head * D
    d_qkv += image * tokens_a_map * 3 * channels + head * D
    table += image * table_image + head * table_head + window * table_window
    own = (image * heads + head) * count + window
    row = (image * tokens_a_map + tokens) * heads + head
    q, d_out = _rows(qkv, tokens, 3 * channels, is_real, D), _rows(grad, row, D, is_real, D)
    centre = tl.sum(d_out.to(tl.float32) * _rows(out, row, D, is_real, D).to(tl.float32), 1)
    normaliser = tl.load(log_total + row, mask=is_real, other=0.0)
    d_queries = tl.zeros([QB, D], tl.float32)
    for start in tl.static_range(0, SPAN * SPAN, KB):
        logits, k, v, key_tokens, pairs, offset = _plain_block(
            start, q, place, is_real, keys + window * SPAN * SPAN, allowed + window * allowed_window, allowed_query,
            table, qkv, channels, scale, SIZE, SPAN, HAS_TABLE, KB, D,
        )  # fmt: skip
        d_logits, d_q, d_k, d_v = _gradients(logits, q, k, v, d_out, normaliser, centre, scale)
        d_queries += d_q
        used = (tl.max(pairs.to(tl.int32), 0) > 0)[:, None]
        target = d_qkv + key_tokens[:, None] * 3 * channels + lanes
        if SPAN > SIZE:  # halos overlap, so neighbours add to the same keys
            tl.atomic_add(target + channels, d_k, mask=used, sem="relaxed")
            tl.atomic_add(target + 2 * channels, d_v, mask=used, sem="relaxed")
        else:
            tl.store(target + channels, d_k.to(d_qkv.dtype.element_ty), mask=used)
            tl.store(target + 2 * channels, d_v.to(d_qkv.dtype.element_ty), mask=used)
        if HAS_TABLE:
            tl.atomic_add(
                d_table + own * (SIZE + SPAN - 1) * (SIZE + SPAN - 1) + offset, d_logits, mask=pairs, sem="relaxed"
            )
    if HAS_POOLED:
        shared = (image * heads + head) * pooled * D
        pooled_bias += image * bias_image + head * bias_head + window * bias_window
        for first in range(0, pooled, KB):
            far, far_k, far_v, key, exists = _pooled_block(
                first, q, is_real, pooled_keys + shared, pooled_values + shared, pooled_bias, scale, pooled, KB, D
            )
            d_far, d_far_q, d_far_k, d_far_v = _gradients(far, q, far_k, far_v, d_out, normaliser, centre, scale)
            d_queries += d_far_q
            cell = shared + key[:, None] * D + lanes
            tl.atomic_add(d_pooled_keys + cell, d_far_k, mask=exists[:, None], sem="relaxed")
            tl.atomic_add(d_pooled_values + cell, d_far_v, mask=exists[:, None], sem="relaxed")
            tl.store(d_pooled_bias + own * pooled + key, tl.sum(d_far, 0), mask=exists)
    result = d_queries.to(d_qkv.dtype.element_ty)
    tl.store(d_qkv + tokens[:, None] * 3 * channels + lanes, result, mask=is_real[:, None])
