"""How kernels and routines hand each other their data.

A routine is `int64 (frame, image, start, count, pairs, out)`. The frame is an int64 array: the plan's sizes, then the
address and strides of each buffer that it uses. `pairs` and `out` are tables of 32-bit columns. The routine works on
the first `count` rows of `pairs`, or on the priors from `start` on, and returns how many rows it wrote to `out`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 16
BLOCK = 256
# Rows in a table. Pairs are added a block at a time to less than a block, and the last vector may hang over.
CAPACITY = 2 * BLOCK + LANES

PAIR_COLUMNS = ("object", "slot", "prior")
ROUTINE = types.int64(*[types.int64] * 6)

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32 = ir.FloatType()


def splat(builder: Any, value: Any, width: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, width), None), value, I32(0))
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(I32, width), [0] * width))


@intrinsic
def call(_: Any, routine: Any, frame: Any, image: Any, start: Any, count: Any, pairs: Any, out: Any) -> Any:
    """Calls the routine at an address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(I64, [I64] * 6)
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return types.int64(*[types.int64] * 7), generate


def _pointer_to(element: Any) -> Any:
    @intrinsic
    def pointer(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), generate

    return pointer


# Unlike arrays, pointers cost no reference count and no test for a negative index.
int32s, int64s, float32s = map(_pointer_to, (types.int32, types.int64, types.float32))


@intrinsic
def take_next(_: Any, address: Any) -> Any:
    """Adds 1 to a counter that threads share, and returns what it was."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", builder.inttoptr(args[0], I64.as_pointer()), I64(1), "monotonic")

    return types.int64(types.int64), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], I1(1))

    return types.int64(types.int64), generate


@intrinsic
def write_run(_: Any, pairs: Any, owner: Any, slot: Any, first: Any, step: Any) -> Any:
    """Writes one vector of rows to a table of pairs: one object and slot, and priors `step` apart."""

    def generate(context: Any, b: Any, signature: Any, args: Any) -> None:
        owners, slots, firsts, steps = (splat(b, b.trunc(arg, I32), LANES) for arg in args[1:])
        priors = b.add(firsts, b.mul(steps, ir.Constant(steps.type, list(range(LANES)))))
        for number, column in enumerate((owners, slots, priors)):
            b.store(column, b.inttoptr(b.add(args[0], I64(4 * number * CAPACITY)), column.type.as_pointer()), align=4)

    return types.none(*[types.int64] * 5), generate
