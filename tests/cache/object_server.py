"""Serves a folder on loopback over HTTP and as an S3 bucket, with a delay and planned failures."""

import asyncio
import threading
from collections import Counter
from contextlib import contextmanager
from email.utils import formatdate
from xml.sax.saxutils import escape

from aiohttp import web


class ObjectServer:
    """Each folder in `root` is a bucket."""

    def __init__(self, root, delay_seconds=0.0):
        self.root = root
        self.delay_seconds = delay_seconds
        self.requests = Counter()
        """By method and path."""
        self.failures = {}
        """The statuses with which to answer a path's next GETs."""
        self.most_in_flight = 0
        self._in_flight = 0

    @contextmanager
    def running(self):
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        runner, port = asyncio.run_coroutine_threadsafe(self._start(), loop).result()
        self.url = f"http://127.0.0.1:{port}"
        try:
            yield self
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    async def _start(self):
        runner = web.ServerRunner(web.Server(self._answer, access_log=None))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=512).start()
        return runner, runner.addresses[0][1]

    async def _answer(self, request):
        name = request.path.lstrip("/")
        self.requests[request.method, name] += 1
        self._in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self._in_flight)
        await asyncio.sleep(self.delay_seconds)
        self._in_flight -= 1
        if "list-type" in request.query:
            return self._listing(self.root / name, request.query)
        if request.method == "GET" and self.failures.get(name):
            return web.Response(status=self.failures[name].pop(0))
        path = self.root / name
        if not path.is_file():
            return web.Response(status=404)
        headers = {"ETag": _etag(path), "Last-Modified": formatdate(0, usegmt=True)}
        return web.Response(body=path.read_bytes(), headers=headers)

    def _listing(self, bucket, query):
        prefix = query.get("prefix", "")
        paths = bucket.glob(prefix + "*") if query.get("delimiter") else bucket.rglob("*")
        objects = "".join(
            f"<Contents><Key>{escape(key)}</Key><Size>{path.stat().st_size}</Size>"
            f"<ETag>{_etag(path)}</ETag></Contents>"
            for path in sorted(paths)
            if path.is_file() and (key := str(path.relative_to(bucket))).startswith(prefix)
        )
        return web.Response(text=f"<ListBucketResult>{objects}</ListBucketResult>")


def _etag(path):
    return f'"{path.stat().st_mtime_ns}"'
