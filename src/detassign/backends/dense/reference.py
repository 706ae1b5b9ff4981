"""In plain PyTorch, with slopes from autograd. It keeps float64."""

import torch
from torch import Tensor

from detassign.backends.dense import Term


def takes(outputs: Tensor) -> bool:
    return False  # Pieces bound the memory.


def sums(term: Term, outputs: Tensor, given: Tensor, into: Tensor) -> None:
    into.copy_(_evaluate(term, outputs, given).sum(2))


def gradient(term: Term, outputs: Tensor, given: Tensor, scale: Tensor, into: Tensor) -> None:
    into.copy_(torch.where(scale[..., None] == 0, 0, _evaluate(term, outputs, given) * scale[..., None]))


def _evaluate(term: Term, outputs: Tensor, given: Tensor) -> Tensor:
    inputs = {"output": outputs.detach(), "given": given.detach()[..., None].expand_as(outputs)}
    if term.slope is None:
        value: Tensor = term.formula(term.settings, *inputs.values())
    else:
        with torch.enable_grad():
            varied = inputs[term.slope].requires_grad_()
            (value,) = torch.autograd.grad(term.formula(term.settings, *inputs.values()).sum(), varied)
    return value + (outputs - outputs)
