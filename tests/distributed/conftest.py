import pytest

from tests.distributed.launching import launch


@pytest.fixture(scope="session")
def seen(tmp_path_factory):
    """What each of two ranks saw. tests/peers runs these tests on three."""
    return launch(tmp_path_factory.mktemp("job"), world_size=2)
