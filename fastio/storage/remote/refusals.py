"""What an HTTP error means: the store's own reason, and whether and how long to wait.

S3, Google Cloud Storage and the Hub all say to repeat a 408, a 429 and a 5xx. S3 also gives 400
for `RequestTimeout`. The Hub says how long to wait in `RateLimit`, and others in `Retry-After`.
"""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from html import unescape

from fastio.errors import Kind
from fastio.storage.remote.base import RemoteError
from fastio.storage.retrying import PassingError

_LASTING_STATUSES = (501, 505)
_PASSING_CODES = ("RequestTimeout", "SlowDown", "Throttling", "ThrottlingException")
_CREDENTIALS_CODES = (
    *("ExpiredToken", "InvalidToken", "TokenRefreshRequired", "InvalidAccessKeyId"),
    *("SignatureDoesNotMatch", "RequestTimeTooSkewed", "AuthenticationFailed", "GatedRepo"),
)
_KINDS: dict[int, Kind] = {401: "denied", 403: "denied", 404: "missing", 410: "missing"}
_EXHAUSTED_QUOTA = re.compile(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})")
_MAX_REASON_CHARACTERS = 300


class StatusError(RemoteError):
    """The server answered, but not with the object."""

    def __init__(
        self, cause: str, status: int = 0, code: str = "", headers: Mapping[str, str] = {}
    ) -> None:
        super().__init__(cause, _KINDS.get(status, "other"))
        self.status, self.code, self.headers = status, code, headers

    @property
    def refuses_credentials(self) -> bool:
        """A plain 403 does not: S3 answers so for a missing object that we may not list."""
        return self.status == 401 or self.code in _CREDENTIALS_CODES


def refusal(
    status: int, phrase: str, headers: Mapping[str, str], body: bytes
) -> StatusError | PassingError:
    text = body.decode(errors="replace")
    code = headers.get("X-Error-Code") or headers.get("x-ms-error-code") or _element("Code", text)
    reason = headers.get("X-Error-Message") or _element("Message", text)
    cause = "not found" if status == 404 else f"{status} {phrase}"
    if own := ": ".join(filter(None, (code, reason[:_MAX_REASON_CHARACTERS]))):
        cause += f" ({own})"
    is_busy = status in (408, 429) or (status >= 500 and status not in _LASTING_STATUSES)
    if is_busy or code in _PASSING_CODES:
        return PassingError(cause, _told_seconds(headers))
    return StatusError(cause, status, code, headers)


def _element(tag: str, xml: str) -> str:
    found = re.search(f"<{tag}>([^<]*)</", xml)
    return " ".join(unescape(found[1]).split()) if found else ""


def _told_seconds(headers: Mapping[str, str]) -> float:
    told = list(map(float, _EXHAUSTED_QUOTA.findall(headers.get("RateLimit", ""))))
    after = headers.get("Retry-After", "")
    with suppress(ValueError):
        # By the server's clock, which need not agree with ours.
        now = _timestamp(headers["Date"]) if "Date" in headers else time.time()
        told.append(float(after) if after.isdecimal() else _timestamp(after) - now)
    return max(told, default=0.0)


def _timestamp(date: str) -> float:
    return parsedate_to_datetime(date).timestamp()
