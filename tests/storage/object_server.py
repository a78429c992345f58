"""Serves a folder on loopback over HTTP and as buckets, with a delay and planned faults."""

import asyncio
import gzip
import os
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from email.utils import formatdate
from urllib.parse import quote
from xml.sax.saxutils import escape

from aiohttp import web

_DATE = "1970-01-01T00:00:00.000Z"


class ObjectServer:
    """Each folder in `root` is a bucket of S3 and Google, and `hub/OWNER/NAME` a Hub dataset."""

    def __init__(self, root, delay_seconds=0.0):
        self.root = root
        self.delay_seconds = delay_seconds
        self.requests = Counter()
        """By method and path."""
        self.targets = []
        """Each request's path and query, as they were sent."""
        self.authorization = None
        """That of the latest request."""
        self.sent_bytes = 0
        self.failures = {}
        """How to answer a path's next GETs: a status, a status with headers and a body, "stall",
        "stall midway", "trickle" or "reset"."""
        self.outage = None
        """If set, the fault of every request."""
        self.page_keys = None
        """If set, listings are in pages, as in the first version of S3's protocol."""
        self.listed_etag = _etag
        self.gzips = None
        """Whether objects are "stored" with a Content-Encoding, or given one "on the fly"."""
        self.refuses = lambda name, query: False
        """Whether to answer a request for an object with 403."""
        self.redirect_seconds, self.clock_ahead_seconds = 3600, 0
        self.has_validators = self.has_ranges = self.has_lengths = True
        self.region = None
        """If set, a request that is signed for another is answered as S3 does."""
        self.token = None
        """If set, the Hub wants it."""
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
            loop.call_soon_threadsafe(self._stopping.set)
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    def clear(self):
        self.requests.clear()
        self.targets.clear()
        self.sent_bytes = self.most_in_flight = 0

    @property
    def downloads(self):
        return sum(count for (method, _), count in self.requests.items() if method == "GET")

    @property
    def resolves(self):
        return sum(count for (_, name), count in self.requests.items() if "/resolve/" in name)

    def _now(self):
        return time.time() + self.clock_ahead_seconds

    async def _start(self):
        self._stopping = asyncio.Event()
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=512).start()
        return runner, runner.addresses[0][1]

    async def _answer(self, request):
        name = request.path.lstrip("/")
        self.requests[request.method, name] += 1
        self.targets.append(request.raw_path)
        self.authorization = request.headers.get("Authorization")
        self._in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self._in_flight)
        await asyncio.sleep(self.delay_seconds)
        self._in_flight -= 1
        if self.region and f"/{self.region}/" not in request.headers.get("Authorization", ""):
            headers = {"x-amz-bucket-region": self.region}
            return web.Response(
                status=301, text="<Error>PermanentRedirect</Error>", headers=headers
            )
        fault = self.outage
        if request.method == "GET" and self.failures.get(name):
            fault = self.failures[name].pop(0)
        if fault == "stall":
            await self._stopping.wait()
            return web.Response(status=500)
        if isinstance(fault, int):
            return web.Response(status=fault)
        if isinstance(fault, tuple):
            return web.Response(status=fault[0], headers=fault[1], text=fault[2])
        if fault == "reset" and (request.method == "HEAD" or not (self.root / name).is_file()):
            request.transport.abort()
            return web.Response()
        if name.startswith(("api/datasets/", "datasets/")):
            return self._hub(name.split("/"), request)
        if "list-type" in request.query:
            return self._listing(self.root / name, request.query)
        has_expired = float(request.query.get("Expires", "inf")) < self._now()
        if has_expired or self.refuses(name, request.query_string):
            return web.Response(status=403)
        if not (self.root / name).is_file():
            return web.Response(status=404)
        if self.gzips:
            return await self._gzipped(request, self.root / name)
        return await self._object(request, self.root / name, fault)

    async def _gzipped(self, request, path):
        headers, data = {"ETag": _etag(path), "Content-Encoding": "gzip"}, path.read_bytes()
        if self.gzips == "stored":
            return await self._object(request, path, None, {"Content-Encoding": "gzip"})
        if request.method == "HEAD":
            return await self._object(request, path, None)
        response = web.StreamResponse(headers=headers | {"ETag": f"W/{_etag(path)}"})
        await response.prepare(request)
        await response.write(gzip.compress(data))
        return response

    async def _object(self, request, path, fault, headers=None):
        response, size = web.StreamResponse(headers=headers), path.stat().st_size
        if self.has_validators:
            response.headers["ETag"] = _etag(path)
            response.headers["Last-Modified"] = formatdate(0, usegmt=True)
        start, stop = 0, size
        if self.has_ranges and "Range" in request.headers:
            start, stop, _ = request.http_range.indices(size)
            if start >= size:
                return web.Response(status=416)
            response.set_status(206)
            response.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        if self.has_lengths:
            response.content_length = stop - start
        await response.prepare(request)
        if request.method == "GET":
            with open(path, "rb") as file, suppress(ConnectionError):
                if fault == "trickle":
                    while start < stop and not self._stopping.is_set():
                        await response.write(os.pread(file.fileno(), 1, start))
                        await asyncio.sleep(0.02)
                        start += 1
                    return response
                if fault:  # Half of it, up to a line's end.
                    stop = (
                        start
                        + os.pread(file.fileno(), stop - start, start).find(
                            b"\n", (stop - start) // 2
                        )
                        + 1
                    )
                self.sent_bytes += stop - start
                if self.has_lengths and stop - start > 1 << 20:  # Leaves the CPU to the client.
                    await asyncio.get_running_loop().sendfile(
                        request.transport, file, start, stop - start
                    )
                else:
                    await response.write(os.pread(file.fileno(), stop - start, start))
            if fault == "stall midway":
                await self._stopping.wait()
            if fault and request.transport:
                request.transport.close()
        return response

    def _listing(self, bucket, query):
        prefix = query.get("prefix", "")
        paths = bucket.glob(prefix + "*") if query.get("delimiter") else bucket.rglob("*")
        keys = {
            str(path.relative_to(bucket)) + "/" * path.is_dir(): path
            for path in paths
            if path.is_file() or query.get("delimiter")
        }
        names = sorted(
            key for key in keys if key.startswith(prefix) and key > query.get("marker", "")
        )
        page = names[: self.page_keys]
        objects = "".join(
            f"<CommonPrefixes><Prefix>{escape(key)}</Prefix></CommonPrefixes>"
            if key.endswith("/")
            else f"<Contents><Key>{escape(key)}</Key><Size>{keys[key].stat().st_size}</Size>"
            f"<LastModified>{_DATE}</LastModified><ETag>{self.listed_etag(keys[key])}</ETag>"
            "</Contents>"
            for key in page
        )
        more = f"<IsTruncated>{str(page != names).lower()}</IsTruncated>"
        return web.Response(text=f"<ListBucketResult>{more}{objects}</ListBucketResult>")

    def _hub(self, parts, request):
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            return web.Response(status=401, headers={"X-Error-Message": "Invalid credentials"})
        if parts[0] == "datasets":  # datasets/OWNER/NAME/resolve/REVISION/PATH
            target = "/".join(["/hub", *parts[1:3], *parts[5:]])
            path = self.root / target[1:]
            tag = f'"{_oid(path)}"' if path.exists() else ""
            target = f"{quote(target)}?Expires={self._now() + self.redirect_seconds}"
            return web.Response(status=302, headers={"Location": target, "X-Linked-ETag": tag})
        repository = self.root.joinpath("hub", *parts[2:4])
        folder = repository.joinpath(*parts[6:])  # api/datasets/OWNER/NAME/tree/REVISION/PATH
        if not folder.is_dir():
            return web.Response(status=404, headers={"X-Error-Code": "EntryNotFound"})
        files = sorted(folder.glob("**/*" if request.query["recursive"] == "true" else "*"))
        return web.json_response(
            [
                {
                    "type": "file" if path.is_file() else "directory",
                    "path": str(path.relative_to(repository)),
                    "size": path.stat().st_size,
                    "oid": _oid(path),
                }
                for path in files
            ]
        )


def _oid(path):
    return f"{path.stat().st_mtime_ns:040x}"


def _etag(path):
    return f'"{path.stat().st_mtime_ns}"'


def settings_for(url):
    """An environment that sends every scheme to `url`, and no client anywhere else."""
    return {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": url,
        "STORAGE_EMULATOR_HOST": url,
        "NO_GCE_CHECK": "true",
        "HF_ENDPOINT": url,
        "HF_TOKEN": "dummy",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
