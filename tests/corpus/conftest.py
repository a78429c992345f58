import warnings

import pytest

from fastio.errors import FastioWarning


@pytest.fixture(autouse=True)
def fail_on_unexpected_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", FastioWarning)
        yield


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty cache folder of the test's own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(folder))
    return folder
