"""Helper threads for kernels that release the GIL. Numba's own pool is not used, since it can kill a forked worker."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process: a forked child has its parent's pool, but none of its threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="detassign")


def share(threads: int, job: Callable[[], None]) -> None:
    """Runs `job`, which takes work until none is left, here and on up to `threads - 1` other threads."""
    helpers = [_pool(os.getpid()).submit(job) for _ in range(threads - 1)]
    job()
    for helper in helpers:
        if not helper.cancel():  # One that has not started is not needed any more.
            helper.result()
