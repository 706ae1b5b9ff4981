"""The `numba` backend: each thread takes one image at a time through the whole plan, a block of pairs at a time.

The kernels that list pairs are compiled once, for all rules. They hand each block to a routine compiled from the scan's
formulas, which gathers what it reads into columns and then computes on vectors.
"""

from detassign.backends.numba.program import build

__all__ = ["build"]
