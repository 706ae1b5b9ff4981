import pytest

import detassign as da


@pytest.fixture
def piped(tmp_path, monkeypatch):
    """In an empty folder, with no terminal and nothing to compile."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    with da.backend("reference"):
        yield
