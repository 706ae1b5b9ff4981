"""Compiles presets' Triton kernels for a GPU that is not there: `python -m tests.backends.compile_for_gpu 90 atss`.

A process of its own, since the other tests have Triton in its interpreter. It prints what it compiled, as JSON.
"""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from detassign import backends
from detassign.backends.triton.program import GPU_BLOCKS, OPTIONS, Kernels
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


def main(capability, names):
    triton.runtime.driver.set_active(AbsentGpu(capability))
    binaries, real_build = {}, backends.build

    def build(name, plan):
        kernels, reference = Kernels(plan), real_build("reference", plan)

        def run(tensors, sizes):
            for kernel, programs, args in kernels.calls(tensors, sizes, GPU_BLOCKS):
                binary = kernel.warmup(*args, grid=(programs,), **OPTIONS)
                binaries[binary.hash] = binary
            reference(tensors, sizes)

        return run

    backends.build = build
    report = {}
    for name in names:
        binaries.clear()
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
