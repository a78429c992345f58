"""The tests' object server, in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.storage.object_server import ObjectServer, settings_for


@contextmanager
def scratch_folder(chosen):
    """The chosen one or else a temporary one, with a bucket to serve and fastio's cache folder."""
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (chosen or Path(temporary)).absolute()
        (scratch / "bucket").mkdir(parents=True, exist_ok=True)
        os.environ["FASTIO_CACHE_DIR"] = str(scratch / "cache")
        yield scratch


@contextmanager
def serving(root, delay_seconds):
    """Gives its `url`, and `counts()`: the downloads and their bytes since the last call."""
    command = [sys.executable, __file__, root, str(delay_seconds)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True
    ) as server:

        def counts():
            print(file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        url = server.stdout.readline().strip()
        os.environ.update(settings_for(url))
        try:
            yield SimpleNamespace(url=url, counts=counts)
        finally:
            server.terminate()


if __name__ == "__main__":
    with ObjectServer(Path(sys.argv[1]), float(sys.argv[2])).running() as running:
        print(running.url, flush=True)
        for _ in sys.stdin:
            print(json.dumps([running.downloads, running.sent_bytes]), flush=True)
            running.clear()
