"""A repository of the Hugging Face Hub."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from fastio._util.system import import_optional
from fastio.storage.remote.base import State, quoted_etag
from fastio.storage.remote.refusals import StatusError
from fastio.storage.remote.transport import Address, Answer
from fastio.storage.remote.web import WebStore
from fastio.storage.retrying import PassingError

NAME = re.compile(
    r"(?:(datasets|spaces)/)?([^/@]+/[^/@]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(.*))?", re.S
)
"""After `hf://`: the kind of repository, its name, a revision and a path."""


class Hub(WebStore):
    def __init__(self, kind: str | None, repository: str, revision: str | None) -> None:
        hub = import_optional("huggingface_hub", package="huggingface_hub", purpose="reading hf://")
        place = f"{kind}/{repository}" if kind else repository
        super().__init__(f"hf://{place}@{revision}/" if revision else f"hf://{place}/")
        endpoint = (os.environ.get("HF_ENDPOINT") or hub.constants.ENDPOINT).rstrip("/")
        revision = quote(unquote(revision or "main"), safe="")
        self._files = f"{endpoint}/{place}/resolve/{revision}/"
        self._tree = f"{endpoint}/api/{kind or 'models'}/{repository}/tree/{revision}"
        token = hub.get_token()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def entries(self, folder: str, *, recursive: bool) -> Iterator[tuple[str, State | None]]:
        url = f"{self._tree}/{quote(folder)}".rstrip("/") + f"?recursive={str(recursive).lower()}"
        while url:
            try:
                items, url = self._send("GET", folder, url, {}, _page)
            except StatusError as error:
                if error.code == "EntryNotFound":
                    return
                raise
            for item in items:
                etag = quoted_etag((item.get("lfs") or item).get("oid", ""))
                state = State.of(item["size"], etag) if item["type"] == "file" else None
                yield item["path"][len(folder) :], state

    def _target(self, name: str) -> str:
        return self._files + quote(os.fsencode(name))

    def _address(self, method: str, target: str, headers: Mapping[str, str]) -> Address:
        return Address(target, {**self._headers, **headers})


def _page(answer: Answer) -> tuple[list[dict[str, Any]], str]:
    """Its items, and the next page's URL."""
    following = re.search(r'<([^>]+)>; *rel="next"', answer.headers.get("Link", ""))
    try:
        return json.loads(answer.read()), following[1] if following else ""
    except ValueError:
        raise PassingError("the listing broke off") from None
