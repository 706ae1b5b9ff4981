import pytest

from detassign.training.generated import write_scenes


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Four images to train on, and four to score. Shared between tests: do not modify them."""
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, train=4, val=4)
    return folder
