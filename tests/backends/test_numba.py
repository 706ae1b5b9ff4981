import os
import subprocess
import sys

import numba
import pytest
import torch

import detassign as da
from detassign.backends.numba.caching import compile_cached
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
