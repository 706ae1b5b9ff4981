"""Runs one formula over a list of numbers, on a backend."""

import torch

from detassign import backends
from detassign.backends.plan import IMAGE, PRIOR, Argument, Plan, Scan, Sweep, Write


def evaluate(formula, backend, *columns):
    device = "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu"
    inputs = [Argument(f"input{number}", column.dtype, 1) for number, column in enumerate(columns)]
    image, result = Argument("image", torch.int64, 1), Argument("result", torch.float32, 2)
    write = Write.of("set", result[IMAGE, PRIOR], formula(*(column[PRIOR] for column in inputs)))
    plan = Plan((Scan(Sweep(), (write,)),), {"objects": image})
    count = len(columns[0])
    tensors = dict(zip(inputs, columns, strict=True)) | {image: torch.zeros(0).long(), result: torch.empty(1, count)}
    tensors = {argument: tensor.to(device) for argument, tensor in tensors.items()}
    backends.build(backend, plan)([tensors[argument] for argument in plan.arguments()], (1, 0, 0, count, 0, 0, 0, 0))
    return tensors[result][0].cpu()
