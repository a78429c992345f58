import warnings

import pytest

from fastio.corpus.parse import delimited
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


@pytest.fixture(params=["small", "large"])
def either_size(request, monkeypatch):
    """A large table is split a block at a time, and its cells are Arrow's."""
    if request.param == "large":
        monkeypatch.setattr(delimited, "_MIN_BYTES_FOR_ARROW", 0)
