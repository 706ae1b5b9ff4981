"""The `triton` backend: a few launches for the whole batch, none of which waits for the device.

The kernels that list and fold pairs are written once, in `kernels`. Each takes a scan's formulas as Triton functions,
which `source` writes from the plan. With `TRITON_INTERPRET=1` it all runs on a CPU, slowly, for tests.
"""

from detassign.backends.triton.program import build

__all__ = ["build"]
