import pytest

from tests.loading.helpers import write_clips


@pytest.fixture(scope="session")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return write_clips(folder, 24, rate=16000, seconds=(0.1, 0.3))
