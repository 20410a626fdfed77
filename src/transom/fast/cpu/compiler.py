# mypy: ignore-errors
"""From a kernel to machine code that needs neither Numba nor Python to run."""

import inspect

import numba
from llvmlite import binding
from numba import types
from numba.extending import intrinsic

from transom.errors import InputError
from transom.fast.cpu import target
from transom.fast.cpu.kernels import attention, depthwise, pooling, tokens
from transom.fast.cpu.kernels.vectors import OPTIONS, Floats, Int, Ints, instruction

_THREADS, _TAKEN, _HEADER = 0, 1, 2  # a call starts with two counters
_RUNTIME = ("Py", "NRT", "numba")


@instruction(Int, Ints, Int)
def _count(builder, words, index):
    return builder.atomic_rmw("add", builder.gep(words, [index]), index.type(1), "monotonic")


def _numba_type(annotation):
    if isinstance(annotation, types.Type):
        return annotation
    return types.BaseTuple.from_types([_numba_type(each) for each in annotation.__annotations__.values()], annotation)


def _entry_point(kernel):
    """A C function that every thread calls with the words that `launch` packs. It takes items until none is left."""
    _, _, *parameters = inspect.signature(kernel.py_func).parameters.values()
    call = types.Tuple([Int, Floats, Int, types.Tuple([_numba_type(each.annotation) for each in parameters])])

    @intrinsic
    def unpack(_, words):
        def emit(context, builder, signature, values):
            place = builder.gep(values[0], [context.get_constant(Int, _HEADER)])
            return context.unpack_value(builder, call, builder.bitcast(place, context.get_data_type(call).as_pointer()))

        return call(words), emit

    @numba.cfunc(types.void(Ints), **OPTIONS)
    def work(words):
        items, scratch, scratch_size, arguments = unpack(words)
        own = scratch + _count(words, _THREADS) * scratch_size
        for index in range(scratch_size):  # leftovers could be denormal numbers, which slow the unused lanes
            own[index] = 0
        item = _count(words, _TAKEN)
        while item < items:
            kernel(item, own, *arguments)
            item = _count(words, _TAKEN)

    return work


def compile_kernel(name: str) -> bytes:
    """An object file that defines the function `transom_<name>`."""
    if numba.config.DISABLE_JIT:
        raise InputError("the CPU kernels cannot be compiled with NUMBA_DISABLE_JIT set; unset it for one run")
    machine = target.new_machine()
    entry = _entry_point((vars(attention) | vars(depthwise) | vars(pooling) | vars(tokens))[name])
    module = binding.parse_assembly(entry.inspect_llvm().replace(" optsize", ""))
    # With the rest made private, LLVM sees that nothing raises, and drops the calls into Python that would report it.
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name == entry.native_name:
            symbol.name = f"transom_{name}"
        elif not symbol.is_declaration:
            symbol.linkage = "internal"
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = False
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    needs = [each.name for each in module.functions if each.is_declaration and each.name.startswith(_RUNTIME)]
    assert not needs, f"the kernel {name} can raise or allocate, so it needs {needs}"
    return machine.emit_object(module)
