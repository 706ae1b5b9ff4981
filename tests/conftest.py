import gc
import os
import tempfile

import pytest
import torch

# Triton reads this when it is imported; its interpreter then runs the kernels on CPU tensors.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# Ultralytics otherwise looks for a network when it is imported.
os.environ.setdefault("YOLO_OFFLINE", "true")
# And it would write its settings in the home folder.
_YOLO_SETTINGS = tempfile.TemporaryDirectory()
os.environ.setdefault("YOLO_CONFIG_DIR", _YOLO_SETTINGS.name)

# Workers that each start a thread per core slow one another down many times over.
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

pytest.register_assert_rewrite("tests.support", "tests.conformance.loading")


def pytest_configure():
    if "TRITON_INTERPRET" in os.environ:
        from tests.support import interpreter

        interpreter.speed_up()


def pytest_collection_finish():
    """The peers' modules are millions of objects, which each full collection would visit."""
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # Or Triton's bindings report a leak at exit.
