"""An index of boxes in prior order. A node has the bounds of sixteen boxes or nodes, and is tested as one vector.

Neighbours in prior order are neighbours in the image, so the bounds are tight with no sorting. A tree is an array with
a row for each of x1, y1, x2, y2. Along the rows lie the boxes, and then each layer of bounds, up to a single node.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from detassign.backends.numba.abi import F32, I16, I64, splat

MOST_LAYERS = 8
_NODE = ir.VectorType(F32, 16)


@register_jitable
def empty(entries: int) -> Any:
    """Each node lies on one cache line of each row, if the start does."""
    return np.empty((4, (entries // 15 + 2 * MOST_LAYERS) * 16), np.float32)


@register_jitable
def bound(tree: Any, entries: int, starts: Any) -> int:
    """Adds the layers above the boxes, and notes where each one `starts`. Returns their number, at least 2."""
    layer = starts[0] = 0
    while entries > 16 or layer == 0:
        nodes = max((entries + 15) >> 4, 1)
        above = starts[layer + 1] = starts[layer] + 16 * nodes
        tree[:, starts[layer] + entries : above] = np.nan
        for side in range(4):
            row, bounds = tree[side, starts[layer] :].ctypes.data, tree[side, above:]
            for node in range(nodes):
                bounds[node] = _extreme(row + 64 * node, "lowest") if side < 2 else _extreme(row + 64 * node, "highest")
        layer, entries = layer + 1, nodes
    return layer + 1


@register_jitable
def hits(address: int, row_bytes: int, node: int, reach: Any, first: int, last: int) -> int:
    """A bit for each entry of `node` that meets `reach`, among the entries `first..last` of the layer at `address`."""
    low, high = max(first - 16 * node, 0), min(last + 1 - 16 * node, 16)
    bits: int = _meet(address + 64 * node, row_bytes, reach)
    return bits & ((1 << high) - (1 << low))


@intrinsic(prefer_literal=True)
def _extreme(_: Any, node: Any, kind: Any) -> Any:
    """It passes over a NaN, which must not hide its neighbours."""

    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        name, beyond = ("fmin", math.inf) if kind.literal_value == "lowest" else ("fmax", -math.inf)
        values = b.load(b.inttoptr(args[0], _NODE.as_pointer()), align=4)
        values = b.select(b.fcmp_ordered("ord", values, values), values, splat(b, F32(beyond), 16))
        kind_of_call = ir.FunctionType(F32, [_NODE])
        reduce = cgutils.get_or_insert_function(b.module, kind_of_call, f"llvm.vector.reduce.{name}.v16f32")
        return b.call(reduce, [values], fastmath=("nnan", "nsz"))

    return types.float32(types.int64, kind), generate


@intrinsic
def _meet(_: Any, node: Any, row_bytes: Any, reach: Any) -> Any:
    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        bits = I16(-1)
        for side in range(4):
            own = b.load(b.inttoptr(b.add(args[0], b.mul(args[1], I64(side))), _NODE.as_pointer()), align=4)
            opposite = splat(b, b.extract_value(args[2], (side + 2) % 4), 16)
            bits = b.and_(bits, b.bitcast(b.fcmp_ordered("<=" if side < 2 else ">=", own, opposite), I16))
        return b.zext(bits, I64)

    return types.int64(types.int64, types.int64, types.UniTuple(types.float32, 4)), generate
