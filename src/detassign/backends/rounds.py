"""Repeats a step on each row of some tables, until the row stops. With Triton, all rounds are one launch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from detassign.backends import backend_for

type Step = Callable[..., tuple[Tensor, ...]]


def repeat(step: Step, tables: Sequence[Tensor], state: Sequence[Tensor], running: Tensor, most: int) -> list[Tensor]:
    """The state after `most` rounds, or after the one in which its row stopped.

    Args:
        step: Takes the tables and the state, and gives `[1, N, 1]` flags of the rows that go on, and the next state.
            It may use arithmetic, the methods in `triton/rounds.py`, and sums and maxima over the first or last axis.
            Of a method that works in place, it must use the result.
        tables: `[1, N, k]` float64. More columns of zeros must change nothing.
        state: `[m, N, 1]` float64, each with its own `m`, a power of two.
        running: `[N]` bool: the rows that start.
    """
    state = [part.clone(memory_format=torch.contiguous_format) for part in state]
    if backend_for(running.device) == "triton":
        from detassign.backends.triton.rounds import launch

        launch(step, tables, state, running, most)
        return state
    (rows,) = running.nonzero(as_tuple=True)
    for _ in range(most):
        if not len(rows):
            break
        goes_on, *latest = step(*(tensor.index_select(1, rows) for tensor in (*tables, *state)))
        for part, update in zip(state, latest, strict=True):
            part.index_copy_(1, rows, update)
        rows = rows[goes_on.view(-1)]
    return state
