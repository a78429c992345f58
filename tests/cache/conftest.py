import pytest

from tests.loading.helpers import write_clips


@pytest.fixture(scope="session")
def records(tmp_path_factory):
    """24 FLACs at 16 kHz. Tests that change files write their own."""
    return write_clips(tmp_path_factory.mktemp("clips"), 24, rate=16000, suffix="flac")


@pytest.fixture
def own_records(tmp_path):
    (tmp_path / "clips").mkdir()
    return write_clips(tmp_path / "clips", 12, rate=16000, seconds=(0.2, 0.5))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"
