import gc
import os
import tempfile
import time

import pytest

from fastio.storage import blocks, retrying
from fastio.storage.remote import stores, transport
from tests.cache.conftest import *  # noqa: F403
from tests.loading.helpers import loader_threads
from tests.storage.object_server import ObjectServer, settings_for


def wait_for_readers(earlier_threads):
    """Reads of the next epoch must end before the server does, or they fail during other tests."""
    deadline = time.monotonic() + 5  # A failed test's traceback keeps its idle threads for good.
    while (threads := loader_threads() - earlier_threads) and time.monotonic() < deadline:
        gc.collect()  # The threads end when their Loader and dataset are dropped.
        if (thread := threads.pop()).is_alive():  # One that is only starting cannot be joined.
            thread.join(0.2)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `tmp_path`, for every scheme."""
    monkeypatch.setattr(retrying, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(retrying, "MAX_PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(retrying, "_troubles", {})
    monkeypatch.setenv("FASTIO_MAX_OUTAGE_SECONDS", "20")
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
        stores._opened.clear()
        transport.forget_redirects()
        transport._pools.cache_clear()
        earlier = loader_threads()
        yield running
        wait_for_readers(earlier)


@pytest.fixture
def spilled_bytes(tmp_path_factory, monkeypatch):
    """Gives the size of the blocks that are on the disk."""
    folder = tmp_path_factory.mktemp("blocks")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    blocks._folders.clear()

    def size(path):
        try:
            return path.stat().st_size
        except FileNotFoundError:
            return 0

    yield lambda: sum(map(size, folder.glob("fastio-blocks-*/*")))
    blocks._folders.clear()
