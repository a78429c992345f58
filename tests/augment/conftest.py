import pytest

from tests.loading.helpers import write_clips


@pytest.fixture(scope="package")
def records(tmp_path_factory):
    """Twelve WAVs of white noise, 0.2 to 1.5 s at 22,050 Hz."""
    return write_clips(tmp_path_factory.mktemp("clips"), 12)


@pytest.fixture(scope="package")
def noises(tmp_path_factory):
    """Shorter and longer than the clips, and at another rate."""
    folder = tmp_path_factory.mktemp("noises")
    write_clips(folder, 2, rate=16000, seconds=(0.05, 0.1), seed=1)
    write_clips(folder, 2, rate=22050, seconds=(3, 4), suffix="flac", seed=2)
    return folder
