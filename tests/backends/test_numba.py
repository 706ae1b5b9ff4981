import os
import subprocess
import sys

import numba
import pytest
import torch

import detassign as da
from detassign import backends
from detassign.backends.numba.caching import compile_cached
from detassign.backends.plan import IMAGE, PRIOR, Argument, Plan, Scan, Sweep, Write
from tests.support.presets import (
    every_class,
    grid_of,
    random_scene_of,
    rule_of,
)
from tests.support.running import assert_identical, assign
from tests.support.scenes import random_scene

FIRST_CALL = """
import torch, detassign as da
objects = da.Objects.from_list([torch.tensor([[30.0, 20, 100, 90]])], [torch.tensor([0])])
da.get("atss")(da.default_grid("atss", (128, 128)), objects)
"""


def double(x):
    return 2 * x


def test_a_second_process_compiles_nothing():
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    for _ in range(2):
        log = subprocess.run(
            [sys.executable, "-c", FIRST_CALL], env=environment, check=True, capture_output=True
        ).stdout
    assert b"data loaded from" in log
    assert b"data saved to" not in log


def test_it_compiles_where_no_cache_can_be_written(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)
    assert compile_cached(lambda cache: numba.njit("int64(int64)", cache=cache), double)(21) == 42


@every_class
def test_threads_share_a_large_batch(name, monkeypatch):
    """Large enough for helper threads, for many blocks of pairs, and for all layers of the index of boxes."""
    scene = random_scene_of(name, (512, 640), [("mixed", 40), ("tiny", 200), ("huge", 2)])
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert_identical(assign(rule_of(name), scene, "numba"), assign(rule_of(name), scene, "reference"))


@pytest.mark.parametrize("topk", [1, 3, 100, 1024])
def test_any_k(topk):
    scene = random_scene(grid_of("yolov8", (256, 256)), (256, 256), [("huge", 2), ("mixed", 5)], seed=1)
    assert_identical(*(assign(da.get("yolov8", topk=topk), scene, backend) for backend in ("numba", "reference")))


def test_two_processes_fill_a_cold_cache_at_once(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    command = [sys.executable, "-c", FIRST_CALL]
    both = [subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    log = subprocess.run(command, env=environment, check=True, capture_output=True).stdout
    assert b"data loaded from" in log
    assert b"data saved to" not in log


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_are_rounded_as_by_pytorch(dtype):
    """Every half, every point midway between two, and the floats on either side of those."""
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).double()
    midway = ((halves[1:] + halves[:-1]) / 2).float()
    beside = [midway.nextafter(torch.tensor(end)) for end in (-torch.inf, torch.inf)]
    values = torch.cat([halves.float(), midway, *beside, torch.tensor([65519.9, 65520, 3.4e38, 1e-45])])[None]
    given, result = Argument("given", torch.float32, 2), Argument("result", dtype, 2)
    scan = Scan(Sweep(), (Write.of("set", result[IMAGE, PRIOR], given[IMAGE, PRIOR]),))
    plan = Plan((scan,), {"objects": Argument("image", torch.int64, 1)})
    tensors = {"given": values, "result": torch.empty_like(values, dtype=dtype), "image": torch.arange(0)}
    sizes = 1, 0, 0, values.shape[1], 0, 0, 0, 0
    backends.build("numba", plan)([tensors[argument.name] for argument in plan.arguments()], sizes)
    torch.testing.assert_close(tensors["result"], values.to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("count", [1, 16, 17, 256, 257, 4097, 65_537])
def test_an_index_of_any_depth_finds_each_box(count):
    chance = torch.Generator().manual_seed(count)
    corner = torch.stack([torch.arange(count) % 300, torch.arange(count) // 300], 1) * 20.0
    boxes = torch.cat([corner, corner + 10], 1)
    chosen = torch.cat([torch.randint(count, (50,), generator=chance), torch.tensor([0, count - 1])]).unique()
    objects = da.Objects.from_list([boxes[chosen]], [torch.zeros_like(chosen)])
    matched = da.MaxIoU(0.5, 0.5)(da.Priors(boxes), objects).matched[0]
    assert (matched >= 0).nonzero()[:, 0].tolist() == chosen.tolist()


@pytest.mark.parametrize("name", ["yolox", "atss", "autoassign"])
def test_the_order_in_which_a_crowd_is_visited_changes_nothing(name, monkeypatch):
    rule, scene = rule_of(name), random_scene_of(name, (128, 128), [("crowded", 40), ("mixed", 40)])
    expected = assign(rule, scene, "numba")
    monkeypatch.setattr("detassign.backends.numba.program._CROWD", 0)
    assert_identical(assign(rule, scene, "numba"), expected)
