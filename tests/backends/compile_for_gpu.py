"""Compiles presets' Triton kernels for a GPU that is not there: `python -m tests.backends.compile_for_gpu 90 atss`.

A process of its own, since the other tests have Triton in its interpreter. It prints what it compiled, as JSON.
`loss:atss` stands for a criterion, and `rounds` for the kernel that repeats a step.
"""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

import detassign as da
from detassign import backends
from detassign.backends.dense import reference as dense_reference
from detassign.backends.dense import triton as dense_triton
from detassign.backends.triton import rounds
from detassign.backends.triton.program import GPU_BLOCKS, Kernels
from detassign.rules.mixture import fit_two_gaussians
from tests.losses.heads import head_for, mapped, outcome
from tests.support.presets import (
    TYPICAL,
    random_scene_of,
    rule_of,
    scene_of,
)
from tests.support.running import EXHAUSTIVE, assign_in_full


class AbsentGpu:
    """As much of a driver as Triton needs to go through a real launch up to the compiled binary."""

    def __init__(self, capability):
        self.target = GPUTarget("cuda", capability, 32)

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_loss(name, binaries):
    """In half precision and by class, then in float32 and by prior. The dense pass need not round as a CPU does."""
    passes = []

    def launch(term, outputs, given, per_prior, slopes):
        programs, args = dense_triton.call_of(term, outputs, given, per_prior, slopes)
        passes.append(dense_triton.kernel.warmup(*args, grid=(programs,), enable_fp_fusion=True))
        if slopes is None:
            dense_reference.sums(term, outputs.float(), given, per_prior)
        else:
            dense_reference.gradient(term, outputs.float(), given, per_prior, slopes)

    dense_triton.launch = launch
    criterion, scene = da.criterion(name), scene_of(name)
    outputs = head_for(criterion, scene)
    for form in (lambda tensor: tensor.half().mT.contiguous().mT, lambda tensor: tensor):
        assert outcome(criterion, scene, mapped(outputs, form), "triton").is_finite()
    sizes = [len(binary.asm["cubin"]) for binary in (*passes, *binaries.values())]
    return {"launches": min(len(passes), len(binaries)), "smallest_cubin": min(sizes)}


def compile_rounds():
    """PAA's. Its float64 need not round as a CPU does."""
    binaries = []

    def launch(*call):
        kernel, programs, args, warps = rounds.call_of(*call)
        binaries.append(kernel.warmup(*args, grid=(programs,), num_warps=warps, enable_fp_fusion=False))

    rounds.launch = launch
    with da.backend("triton"):
        for rows, width in ((7, 45), (1, 45), (16, 48), (7, 1), (7, 5120)):
            fit_two_gaussians(torch.zeros(rows, width, dtype=torch.float64), torch.ones(rows, width, dtype=torch.bool))
    return {
        "launches": len(binaries),
        "recompiled": len({binary.hash for binary in binaries[:3]}) - 1,
        "smallest_cubin": min(len(binary.asm["cubin"]) for binary in binaries),
    }


def main(capability, names):
    triton.runtime.driver.set_active(AbsentGpu(capability))
    binaries, real_build = {}, backends.build

    def build(name, plan):
        kernels, reference = Kernels(plan), real_build("reference", plan)

        def run(tensors, sizes):
            for launch, _, warps, args in kernels.calls(tensors, sizes, GPU_BLOCKS, torch.Tensor.data_ptr):
                binary = launch.binary(tensors[0].device, args[-1], warps)
                binaries[binary.hash] = binary
            reference(tensors, sizes)

        return run

    backends.build = build
    report = {}
    for name in names:
        binaries.clear()
        if name == "rounds":
            report[name] = compile_rounds()
            continue
        if name.startswith("loss:"):
            report[name] = compile_loss(name.removeprefix("loss:"), binaries)
            continue
        rule, scene = rule_of(name), scene_of(name)
        assign_in_full(rule, scene, "reference")
        first = len(binaries)
        # One image and sixteen objects are the sizes on which Triton likes to specialise.
        assign_in_full(rule, random_scene_of(name, (128, 256), [("mixed", 16)]), "reference")
        recompiled = len(binaries) - first
        if name == TYPICAL or EXHAUSTIVE:
            halves = scene.replace(logits=scene.logits.half(), predicted_boxes=scene.predicted_boxes.bfloat16())
            sizes = torch.tensor([[90, 100]] * scene.batch_size)
            assign_in_full(rule, halves.with_regions([0, 0, 50, 50], [0]).replace(image_sizes=sizes), "reference")
        report[name] = {
            "launches": first,
            "recompiled": recompiled,
            "smallest_cubin": min(len(binary.asm["cubin"]) for binary in binaries.values()),
            "inexact": [
                op for op in ("fma.", ".approx", "div.full") if any(op in b.asm["ptx"] for b in binaries.values())
            ],
        }
    print(json.dumps(report))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
