# mypy: ignore-errors
"""A vector of 32 floats for Numba, in portable LLVM. Every width in the models is a multiple of it.

LLVM splits a vector into two AVX-512 registers, four of AVX2 or eight of NEON.
"""

import operator
from functools import partial

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from transom.fast.cpu.target import has_wide_registers

LANES = 32
RUN = 8  # floats in a short copy, and on a side of a transposed block
ROUNDER = 1.5 * 2**23  # adding this rounds a float to an integer, which is left in its low bits

# Floats in a register, and how many vectors of sums fit in the registers.
_REGISTER, TILE_ROWS = (16, 7) if has_wide_registers() else (8, 3)

# No flag here lets LLVM assume that numbers are finite: training must see a NaN.
OPTIONS = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
routine = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)
inline = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **OPTIONS)

_FLOAT, _I8, _I16, _I32 = ir.FloatType(), ir.IntType(8), ir.IntType(16), ir.IntType(32)


class _VectorType(types.Type):
    pass


class _FloatsType(types.CPointer):
    pass


Vector = _VectorType("vector")
Floats = _FloatsType(types.float32)  # an address that can be moved with `+`, and is false if null
Int, Float = types.int64, types.float32
Ints = types.CPointer(Int)

register_model(_VectorType)(partial(models.PrimitiveModel, be_type=ir.VectorType(_FLOAT, LANES)))
register_model(_FloatsType)(models.PointerModel)


def instruction(result, *parameters, name=None):
    """Let compiled code call `emit(builder, *values)`, under its own name or as the operator `name`."""

    def define(emit):
        key = name or emit
        template = type("Template", (ConcreteTemplate,), {"key": key, "cases": [result(*parameters)]})
        infer_global(key, types.Function(template))

        @lower_builtin(key, *parameters)
        def lower(context, builder, signature, values):
            # Loops over such wide vectors are unrolled already. Any further, and LLVM runs out of registers.
            builder.function.attributes.add("optsize")
            return emit(builder, *values)

        return emit

    return define


def _wide(element, lanes=LANES):
    return ir.VectorType(element, lanes)


def _constant(element, value):
    return _wide(element)([value] * LANES)


def _shuffle(builder, first, second, lanes):
    return builder.shuffle_vector(first, second, _wide(_I32, len(lanes))(list(lanes)))


def _place(builder, start, *steps):
    """`start` moved by each (count, stride) in `steps`."""
    for count, stride in steps:
        count, stride = (ir.IntType(64)(each) if isinstance(each, int) else each for each in (count, stride))
        start = builder.gep(start, [builder.mul(count, stride)])
    return start


def _pointer(builder, place, kind):
    return (builder.inttoptr if isinstance(place.type, ir.IntType) else builder.bitcast)(place, kind.as_pointer())


def _load(builder, place, kind):
    return builder.load(_pointer(builder, place, kind), align=1)


def _store(builder, place, value):
    builder.store(value, _pointer(builder, place, value.type), align=1)


@instruction(Floats, Floats, Int, name=operator.add)
def _move(builder, place, count):
    return builder.gep(place, [count])


@instruction(types.boolean, Floats, name=bool)
def _exists(builder, place):
    return cgutils.is_not_null(builder, place)


@instruction(Floats, Int)
def floats_at(builder, address):
    return _pointer(builder, address, _FLOAT)


@instruction(Vector, Float)
def splat(builder, value, lanes=LANES):
    first = builder.insert_element(_wide(_FLOAT, lanes)(ir.Undefined), value, _I32(0))
    return _shuffle(builder, first, first, [0] * lanes)


@instruction(Vector, Floats)
def load(builder, place):
    return _load(builder, place, _wide(_FLOAT))


@instruction(types.void, Floats, Vector)
def store(builder, place, x):
    _store(builder, place, x)


@instruction(Vector, Int)
def load_bf16(builder, address):
    bits = builder.zext(_load(builder, address, _wide(_I16)), _wide(_I32))
    return builder.bitcast(builder.shl(bits, _constant(_I32, 16)), _wide(_FLOAT))


@instruction(types.void, Int, Vector)
def store_bf16(builder, address, x):
    """Rounded to the nearest, with ties to even."""
    bits, half = builder.bitcast(x, _wide(_I32)), _constant(_I32, 16)
    odd = builder.and_(builder.lshr(bits, half), _constant(_I32, 1))
    rounded = builder.lshr(builder.add(bits, builder.add(odd, _constant(_I32, 0x7FFF))), half)
    _store(builder, address, builder.trunc(rounded, _wide(_I16)))


@instruction(types.void, Int, Vector)
def store_bytes(builder, address, x):
    """`x`, which is from 0 to 255, rounded."""
    bits = builder.bitcast(builder.fadd(x, _constant(_FLOAT, ROUNDER)), _wide(_I32))
    _store(builder, address, builder.trunc(bits, _wide(_I8)))


def _define_arithmetic(method, *names):
    """The operator for two vectors, or a vector and a number. A product and a sum may become one instruction."""

    def emit(builder, *operands):
        vectors = (splat(builder, each) if each.type == _FLOAT else each for each in operands)
        return getattr(builder, method)(*vectors, flags=["contract"])

    for name in names:
        for pair in ((Vector, Vector), (Vector, Float), (Float, Vector)):
            instruction(Vector, *pair, name=name)(emit)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)


@instruction(Vector, Vector, Vector)
def maximum(builder, first, second):
    """`second` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


@instruction(Vector, Vector, Vector)
def minimum(builder, first, second):
    return builder.select(builder.fcmp_ordered("<", first, second), first, second)


@instruction(Vector, Vector, name=abs)
def _magnitude(builder, x):
    bits = builder.and_(builder.bitcast(x, _wide(_I32)), _constant(_I32, 0x7FFFFFFF))
    return builder.bitcast(bits, x.type)


@instruction(Vector, Vector, Float, Vector, Vector)
def where_below(builder, x, limit, below, otherwise):
    return builder.select(builder.fcmp_ordered("<", x, splat(builder, limit)), below, otherwise)


@instruction(Vector, Vector, Int)
def first_lanes(builder, x, count):
    """`x`, with zeros from lane `count` on."""
    lanes = _wide(_FLOAT)([float(lane) for lane in range(LANES)])
    inside = builder.fcmp_ordered("<", lanes, splat(builder, builder.sitofp(count, _FLOAT)))
    return builder.select(inside, x, _constant(_FLOAT, 0.0))


def _across(combine, builder, x):
    while (half := x.type.count // 2) >= 1:
        x = combine(builder, _shuffle(builder, x, x, range(half)), _shuffle(builder, x, x, range(half, 2 * half)))
    return builder.extract_element(x, _I32(0))


sum_lanes = instruction(Float, Vector)(lambda builder, x: _across(ir.IRBuilder.fadd, builder, x))
max_lanes = instruction(Float, Vector)(lambda builder, x: _across(maximum, builder, x))
min_lanes = instruction(Float, Vector)(lambda builder, x: _across(minimum, builder, x))


@instruction(Vector, Vector)
def _as_exponent(builder, rounded):
    """2^(n - 127) from n + ROUNDER, or 0 if n is 0."""
    return builder.bitcast(builder.shl(builder.bitcast(rounded, _wide(_I32)), _constant(_I32, 23)), rounded.type)


@inline
def quintic(x: Vector, c: tuple[float, ...]) -> Vector:
    return ((((x * c[5] + c[4]) * x + c[3]) * x + c[2]) * x + c[1]) * x + c[0]


_FLOOR = 64  # 2^x is 0 from 2^-64 down, so that no product with it is a slow denormal number
_EXP2 = tuple(
    c * 2.0 ** (127 - _FLOOR) for c in (1, 0.693146978, 0.24022242, 0.0555073376, 0.00967151798, 0.00132647423)
)


@inline
def exp2(x: Vector) -> Vector:
    """2^x for x up to 0, within 2e-7 of itself: a fitted polynomial of the fraction, times 2 to the whole part."""
    x = maximum(splat(-_FLOOR), x)
    rounded = x + (ROUNDER + _FLOOR)
    return quintic(x - (rounded - (ROUNDER + _FLOOR)), _EXP2) * _as_exponent(rounded)


@instruction(types.void, Floats, Floats)
def copy_run(builder, target, source):
    _store(builder, target, _load(builder, source, _wide(_FLOAT, RUN)))


@instruction(types.void, Floats, Int, Floats, Int)
def transpose_block(builder, target, target_stride, source, source_stride):
    rows = [_load(builder, _place(builder, source, (row, source_stride)), _wide(_FLOAT, RUN)) for row in range(RUN)]
    for bit in (1, 2, 4):  # swap this bit of the row's number with that of the column's
        for upper in (row for row in range(RUN) if not row & bit):
            pair = rows[upper], rows[upper + bit]
            lanes = [RUN + lane - bit if lane & bit else lane for lane in range(RUN)]
            rows[upper] = _shuffle(builder, *pair, lanes)
            rows[upper + bit] = _shuffle(builder, *pair, [lane + bit for lane in lanes])
    for row, values in enumerate(rows):
        _store(builder, _place(builder, target, (row, target_stride)), values)


@instruction(types.void, Floats, Int, types.boolean, Floats, Int, Int, Floats, Int, Int)
def multiply_tile(builder, out, out_stride, add, left, row_stride, depth_stride, right, right_stride, depth):
    """out (TILE_ROWS, LANES) = left (TILE_ROWS, depth) @ right (depth, LANES), plus the old `out` if `add`.

    It is written register by register, in the one order that leaves AVX2 nothing to spill.
    """
    register, parts = _wide(_FLOAT, _REGISTER), range(0, LANES, _REGISTER)
    places = {
        (row, part): _place(builder, out, (row, out_stride), (part, 1)) for row in range(TILE_ROWS) for part in parts
    }
    sums = {key: cgutils.alloca_once_value(builder, register(None)) for key in places}
    with builder.if_then(add):
        for key, place in places.items():
            builder.store(_load(builder, place, register), sums[key])
    with cgutils.for_range(builder, depth) as loop:
        column = (_place(builder, left, (row, row_stride), (loop.index, depth_stride)) for row in range(TILE_ROWS))
        factors = [splat(builder, builder.load(place), _REGISTER) for place in column]
        for part in parts:
            values = _load(builder, _place(builder, right, (loop.index, right_stride), (part, 1)), register)
            for row, factor in enumerate(factors):
                product = builder.fmul(factor, values, flags=["contract"])
                builder.store(builder.fadd(builder.load(sums[row, part]), product, flags=["contract"]), sums[row, part])
    for key, place in places.items():
        _store(builder, place, builder.load(sums[key]))
