"""A home and an installation that cannot be written, as in many containers and clusters."""

import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import pytest
from numba.core import caching

from detassign.backends.numba.caching import compile_cached
from tests.audit.sets import PLAIN, SIDE, write_coco

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The folders and their modes are those of Linux.")

COMMANDS = f"""
import detassign as da
from detassign.cli import main

small = ["set.json", "--imgsz", "{SIDE}"]
with da.backend("reference"):
    assert main(["methods"]) == 0
    assert main(["show", *small, "-m", "fcos"]) == 0
    assert main(["audit", *small, "-m", "fcos", "--advice-images", "0", "--html", "audit.html"]) == 0
    assert main(["anchors", *small]) == 0
"""


def double(x):
    return 2 * x


def compiled():
    function = compile_cached(lambda cache: numba.njit("int64(int64)", cache=cache), double)
    assert function(21) == 42
    return function.stats


@pytest.fixture
def home(tmp_path):
    """No folder can be made in a file, even by root."""
    (tmp_path / "home").touch()
    return tmp_path / "home"


@pytest.fixture
def temporary(tmp_path, home, monkeypatch):
    """The folder that stands in for the home, when nothing can be written beside the source either."""
    monkeypatch.setattr(caching.InTreeCacheLocator, "get_cache_path", lambda self: str(home / "__pycache__"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / f"detassign-{os.geteuid()}"


def test_the_commands_work_in_silence(tmp_path, home):
    write_coco(tmp_path / "set.json", [[PLAIN, *((8, 8, 16 + 4 * step, 24) for step in range(12))]])
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "MPL", "NUMBA_"))}
    result = subprocess.run(
        [sys.executable, "-c", COMMANDS], env=kept | {"HOME": str(home)}, cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_kernels_are_kept_in_a_private_temporary_folder(temporary):
    first, second = compiled(), compiled()
    assert (len(first.cache_hits), len(second.cache_hits)) == (0, 1)
    assert Path(second.cache_path).parent == temporary
    assert stat.S_IMODE(temporary.stat().st_mode) == 0o700
    assert numba.config.CACHE_DIR == ""


@pytest.mark.parametrize(("above", "mode"), [(False, 0o777), (False, 0o1777), (False, 0o770), (True, 0o777)])
def test_nothing_is_loaded_where_others_can_write(temporary, above, mode):
    compiled()
    (temporary.parent if above else temporary).chmod(mode)
    assert compiled().cache_path is None


def test_nothing_is_loaded_from_a_folder_of_another_user(temporary, monkeypatch):
    compiled()
    if os.geteuid() == 0:
        os.chown(temporary, 65534, -1)
    else:
        other = os.geteuid() + 1
        temporary.rename(temporary.with_name(f"detassign-{other}"))
        monkeypatch.setattr(os, "geteuid", lambda: other)
    assert compiled().cache_path is None


def test_a_cache_in_the_home_is_used_only_while_it_is_private(temporary, home):
    home.unlink()
    (home / ".cache").mkdir(parents=True)
    (home / "__pycache__").touch()
    usual = os.umask(0o022)
    try:
        for folder in (home, home / ".cache"):
            folder.chmod(0o755)
        assert Path(compiled().cache_path).is_relative_to(home)
    finally:
        os.umask(usual)
    (home / ".cache").chmod(0o777)
    assert Path(compiled().cache_path).parent == temporary


def test_a_folder_that_the_user_sets_is_taken_as_it_is(temporary, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    tmp_path.chmod(0o770)
    assert Path(compiled().cache_path).parent == tmp_path
