"""Threads, forked workers, compilation and memory, for every preset."""

import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.utils.data import DataLoader

import detassign as da
from tests.support.presets import (
    ONE_PER_CLASS,
    every_bounded_preset,
    every_preset,
    grid_of,
    presets_on,
    random_scene_of,
    result_of,
    rule_of,
    scene_of,
)
from tests.support.running import (
    CPU_BACKENDS,
    Result,
    assert_close,
    assert_identical,
    assign,
    needs_gpu,
    step,
)
from tests.support.scenes import Scene, random_scene

DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def python(code: str) -> str:
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.strip()


def test_import_loads_no_compiler_plotting_or_host():
    heavy = {"numba", "llvmlite", "triton", "matplotlib", "torchvision", "ultralytics"}
    code = f"import sys, detassign as da; list(map(da.get, da.list_methods())); print(*{heavy} & sys.modules.keys())"
    assert python(code) == ""


def test_an_unknown_backend_is_refused_by_name():
    with pytest.raises(ValueError, match="cuda9"), da.backend("cuda9"):
        pass


@every_preset
def test_the_backend_follows_the_device(name):
    assert_identical(step(rule_of(name), scene_of(name)), result_of(name, "numba"))


@presets_on("numba", typical=["reference"])
def test_threads_may_share_a_rule(name, backend):
    rule, scenes = rule_of(name), [scene_of(name, seed) for seed in range(4)]
    expected = [assign(rule, scene, backend) for scene in scenes]
    start = threading.Barrier(len(scenes), timeout=60)

    def work(scene):
        start.wait()
        return [assign(rule, scene, backend) for _ in range(3)]

    with ThreadPoolExecutor(len(scenes)) as pool:
        for results, own in zip(pool.map(work, scenes), expected, strict=True):
            for result in results:
                assert_identical(result, own)


def test_one_thread_does_not_get_the_error_of_another():
    rule, good = da.get("yolov8"), scene_of("yolov8")
    bad = good.edit("labels", 3, 4)
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(step, rule, scene) for scene in [good, bad] * 20]
    assert all(future.exception() is None for future in futures[::2])
    assert all(isinstance(future.exception(), ValueError) for future in futures[1::2])


def crowd_of(name: str, count: int, size=(256, 256)) -> Scene:
    return random_scene_of(name, size, [("tiny", count), ("crowded", 20)])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_forked_workers_after_the_parent_has_used_threads(backend, monkeypatch):
    scenes = {name: crowd_of(name, 500) if backend == "numba" else scene_of(name) for name in ONE_PER_CLASS}

    # A worker starts with one thread, which would hide a pool that died in the fork. PyTorch's own pool does die.
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)

    def work(name):
        return [tensor.numpy() for tensor in assign(rule_of(name), scenes[name], backend)[:3]]

    expected = [work(name) for name in scenes]
    loader = DataLoader(
        list(scenes), batch_size=None, collate_fn=work, num_workers=1, multiprocessing_context="fork", timeout=60
    )
    for result, own in zip(loader, expected, strict=True):
        assert_close(Result(*map(torch.from_numpy, result)), Result(*map(torch.from_numpy, own)))


def test_spawned_workers_get_the_rule_and_its_inputs_by_pickle():
    rule, scene = da.get("yolov8"), scene_of("yolov8")
    work = partial(rule, scene.grid, predictions=scene.predictions())
    loader = DataLoader([scene.objects()], None, collate_fn=work, num_workers=1, multiprocessing_context="spawn")
    (result,) = loader
    assert_identical(Result.of(result), Result.of(work(scene.objects())))


@pytest.mark.parametrize("device", DEVICES)
@every_bounded_preset
def test_compiles_without_a_graph_break(name, device):
    rule, grid = rule_of(name), grid_of(name)

    def targets(
        boxes, labels, image, valid, logits, predicted_boxes, objectness, ignore_boxes, ignore_image, prior_boxes=None
    ):
        objects = da.Objects(
            boxes, labels, image, batch_size=3, valid=valid, ignore_boxes=ignore_boxes, ignore_image=ignore_image
        )
        priors = grid if prior_boxes is None else da.Priors(prior_boxes)
        assignment = rule(priors, objects, da.Predictions(logits=logits, boxes=predicted_boxes, objectness=objectness))
        return assignment.matched, assignment.quality, assignment.positive, assignment.labels(), assignment.boxes()

    torch.compiler.reset()
    compiled = torch.compile(targets, fullgraph=True, backend="aot_eager")
    # The second scene shows that no value of the first was baked into the graph.
    for seed in range(2):
        scene = scene_of(name, seed).replace(valid=torch.arange(5) != seed).with_regions([50, 2, 126, 70], [seed])
        inputs = scene.map(lambda tensor: tensor.to(device)).tensors()
        inputs["logits"] = inputs["logits"].clone().requires_grad_()
        with da.backend("reference" if device == "cpu" else "triton"):
            torch.testing.assert_close(compiled(**inputs), targets(**inputs))


def test_compiles_once_for_any_number_of_objects():
    rule, scene = da.get("yolov8"), scene_of("yolov8")

    def matched(boxes, labels, image):
        return rule(scene.grid, da.Objects(boxes, labels, image, batch_size=3), scene.predictions()).matched

    torch.compiler.reset()
    compiled = torch.compile(matched, fullgraph=True, backend="aot_eager")
    # A size that has changed once is dynamic from then on.
    for count, stance in [(2, "default"), (3, "default"), (5, "fail_on_recompile")]:
        part = scene.take(torch.arange(count))
        with torch.compiler.set_stance(stance):
            assert compiled(part.boxes, part.labels, part.image).equal(matched(part.boxes, part.labels, part.image))


def largest_allocation(rule, scene: Scene) -> int:
    """In bytes: the most that one PyTorch operation allocates, plus the peak of NumPy and Numba."""
    step(rule, scene)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        tracemalloc.start()
        try:
            step(rule, scene)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    return peak + max((event.self_cpu_memory_usage for event in profile.events()), default=0)


@every_preset
def test_no_objects_by_priors_matrix(name):
    scene = crowd_of(name, 500, size=(640, 640))
    if isinstance(rule_of(name), da.YOLOv1):  # On its own 98 priors a matrix is smaller than the list of objects.
        scene = random_scene(da.Grid((640, 640), [8], [[(0, 0)] * 2]), (640, 640), [("tiny", 500)], seed=0)
    if isinstance(rule_of(name), da.Hungarian):  # Its solver needs each image's own matrix, but no other pairs.
        scene = random_scene(da.Grid((640, 640), [32]), (640, 640), [("tiny", 30)] * 16, seed=0)
        assert largest_allocation(rule_of(name), scene) < 2 * 4 * len(scene.boxes) * len(scene.grid)
        return
    # Even a boolean matrix takes twice this.
    assert largest_allocation(rule_of(name), scene) < len(scene.boxes) * len(scene.grid) / 2


@every_preset
def test_class_logits_are_not_copied(name):
    scene = scene_of(name)
    classes = 2**23 // scene.objectness.numel()
    # As a head makes them: in half precision, with the classes before the priors.
    logits = scene.logits[:, :, :1].half().mT.expand(-1, classes, -1).mT
    rule = da.AutoAssign(classes) if isinstance(rule_of(name), da.AutoAssign) else rule_of(name)
    # FSAF's result has a flag for each logit.
    result = logits.numel() if isinstance(rule, da.FSAF) else 0
    assert largest_allocation(rule, scene.replace(logits=logits)) - result < logits.numel()
