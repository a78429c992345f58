import pytest

from tests.distributed.launching import launch


@pytest.fixture(scope="session")
def seen(tmp_path_factory):
    """What each of three ranks saw. tests/peers runs these tests on two ranks."""
    return launch(tmp_path_factory.mktemp("job"), world_size=3)
