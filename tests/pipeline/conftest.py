import pytest

from tests.loading.helpers import write_clips


@pytest.fixture(scope="package")
def records(tmp_path_factory):
    """Twelve WAVs of white noise, 0.4 to 1.5 s at 22,050 Hz, by three speakers."""
    return write_clips(tmp_path_factory.mktemp("clips"), 12, seconds=(0.4, 1.5))


@pytest.fixture(scope="package")
def sounds(tmp_path_factory):
    """A folder of noises or impulse responses."""
    folder = tmp_path_factory.mktemp("sounds")
    write_clips(folder, 3, rate=16000, seconds=(0.05, 2), seed=1)
    return folder
