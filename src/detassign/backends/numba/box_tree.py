"""An index of boxes in prior order. A node has the bounds of sixteen boxes or nodes, and is tested as one vector.

Neighbours in prior order are neighbours in the image, so the bounds are tight with no sorting. The three layers of the
tree lie in one array of nodes. A node is four runs of sixteen floats: x1, y1, x2, y2.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from detassign.backends.numba.abi import F32, I16, I64, float32s, splat

NODE_BYTES = 4 * 16 * 4


@register_jitable
def nodes_for(entries: int) -> int:
    return (entries + 15) >> 4


@register_jitable
def capacity(entries: int) -> Any:
    """How many nodes the tree of `entries` boxes has."""
    return nodes_for(entries) + nodes_for(nodes_for(entries)) + nodes_for(nodes_for(nodes_for(entries)))


@register_jitable
def put(layer: int, entry: int, side: int, value: float) -> None:
    float32s(layer)[(entry >> 4) * 64 + side * 16 + (entry & 15)] = value


@register_jitable
def bound(layer: int, entries: int) -> Any:
    """Fills the layer that follows `layer` with the bounds of its nodes, and returns its address."""
    nodes = nodes_for(entries)
    above = layer + nodes * NODE_BYTES
    for node in range(nodes):
        for side in range(4):
            sign = np.float32(-1 if side < 2 else 1)
            extreme = np.float32(-np.inf)
            for child in range(min(16, entries - 16 * node)):
                value = sign * float32s(layer)[node * 64 + side * 16 + child]
                extreme = value if value > extreme else extreme  # A NaN must not hide its neighbours.
            put(above, node, side, sign * extreme)
    return above


@register_jitable
def hits(layer: int, node: int, reach: Any, first: int, end: int) -> int:
    """A bit for each entry of `node` that meets `reach`, among the layer's entries from `first` up to `end`."""
    low, high = max(first - 16 * node, 0), min(end - 16 * node, 16)
    bits: int = _meet(layer + node * NODE_BYTES, reach)
    return bits & ((1 << high) - (1 << low))


@intrinsic
def _meet(_: Any, node: Any, reach: Any) -> Any:
    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        sides = b.inttoptr(args[0], ir.VectorType(F32, 16).as_pointer())
        bits = I16(-1)
        for side in range(4):
            opposite = splat(b, b.extract_value(args[1], (side + 2) % 4), 16)
            meets = b.fcmp_ordered("<=" if side < 2 else ">=", b.load(b.gep(sides, [I64(side)]), align=4), opposite)
            bits = b.and_(bits, b.bitcast(meets, I16))
        return b.zext(bits, I64)

    return types.int64(types.int64, types.UniTuple(types.float32, 4)), generate
