import pytest

from tests.loading.helpers import write_clips


@pytest.fixture(scope="session")
def records(tmp_path_factory):
    """41 WAVs of 0.2 to 1.5 s at 22,050 Hz. Tests that damage files write their own."""
    return write_clips(tmp_path_factory.mktemp("clips"), 41)
