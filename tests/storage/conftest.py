import gc
import os
import tempfile

import pytest

from fastio.storage import blocks, stores, transport
from tests.cache.conftest import *  # noqa: F403
from tests.storage.object_server import ObjectServer, settings_for


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `tmp_path`, for every scheme."""
    monkeypatch.setattr(transport, "FIRST_PAUSE_SECONDS", 0.001)
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "GOOGLE_", "FSSPEC_")) or name.lower().endswith(
            "_proxy"
        ):
            monkeypatch.delenv(name)
    with ObjectServer(tmp_path).running() as running:
        for name, value in settings_for(running.url).items():
            monkeypatch.setenv(name, value)
        # Only while these settings hold: a thread that outlives its test must keep its store, or
        # it would open another with the machine's own settings.
        stores._opened.cache_clear()
        transport._pools.cache_clear()
        yield running
        gc.collect()  # Stops the Loaders that are reading the next epoch.


@pytest.fixture
def spilled_bytes(tmp_path_factory, monkeypatch):
    """Gives the size of the blocks that are on the disk."""
    folder = tmp_path_factory.mktemp("blocks")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    blocks._own_folder.cache_clear()

    def size(path):
        try:
            return path.stat().st_size
        except FileNotFoundError:
            return 0

    yield lambda: sum(map(size, folder.glob("fastio-blocks-*/*")))
    blocks._own_folder.cache_clear()
