"""Copies a URL to a file, with deadlines and retries, going on from the bytes that the file already has."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from pathlib import Path

import httpx

from bootstrap.config.urls import shown
from bootstrap.errors import KbsError
from bootstrap.release.route import Route, Router

CONNECT_SECONDS = 15.0
# A mirror that fills on demand is silent until it has the whole file.
SILENCE_SECONDS = 120.0
FILE_SECONDS = 3600.0
PAUSES = (0.5, 2.0, 5.0)
REPORT_SECONDS = 0.1
ELSEWHERE = "or choose another DOWNLOAD_SOURCE, or use BINARIES_DIR"
DEFAULT_ROUTE = Route()

Progress = Callable[[int, int], None]


class TransferError(KbsError):
    """The network or the server failed."""

    status: int | None = None
    untrusted = False


class _Passing(Exception):
    """A fault that another try may not meet."""


def fetch(
    url: str,
    target: Path,
    stop: threading.Event,
    progress: Progress = lambda sent, total: None,
    *,
    route: Route = DEFAULT_ROUTE,
    auth: httpx.Auth | None = None,
    headers: Mapping[str, str] = frozendict(),
    limit: int | None = None,
) -> httpx.Headers:
    """Returns the answer's headers. `limit` is the most bytes that the file may have."""
    deadline = time.monotonic() + FILE_SECONDS
    target.touch()
    pauses, most = iter(PAUSES), target.stat().st_size
    with open_client(route, auth, headers) as client:
        while not stop.is_set():
            try:
                return _attempt(client, url, target, stop, progress, deadline, limit)
            except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, _Passing) as error:
                if (size := target.stat().st_size) > most:  # A line that keeps dropping is worth it while it delivers.
                    pauses, most = iter(PAUSES), size
                pause = next(pauses, None)
                if pause is None or not _may_pass(error):
                    raise _explained(url, error) from None
                stop.wait(pause)
    raise CancelledError


def open_client(
    route: Route, auth: httpx.Auth | None = None, headers: Mapping[str, str] = frozendict()
) -> httpx.Client:
    return httpx.Client(
        transport=Router(route),
        auth=auth,
        follow_redirects=True,
        timeout=httpx.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
        # Ranges and checksums count the bytes of the file itself.
        headers={"Accept-Encoding": "identity", "User-Agent": "kbs", **headers},
    )


def _attempt(
    client: httpx.Client,
    url: str,
    target: Path,
    stop: threading.Event,
    progress: Progress,
    deadline: float,
    limit: int | None,
) -> httpx.Headers:
    have = target.stat().st_size
    with client.stream("GET", url, headers={"Range": f"bytes={have}-"} if have else {}) as response:
        resumed = response.status_code == httpx.codes.PARTIAL_CONTENT
        if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE or (
            resumed and not response.headers.get("Content-Range", "").startswith(f"bytes {have}-")
        ):
            target.write_bytes(b"")
            raise _Passing("the server cannot resume")
        response.raise_for_status()
        sent = have if resumed else 0
        length = response.headers.get("Content-Length")
        total = sent + int(length) if length else 0
        reported = 0.0
        with target.open("ab" if resumed else "wb") as file:
            for chunk in response.iter_raw():
                now = time.monotonic()
                if stop.is_set():
                    raise CancelledError
                if now > deadline:
                    raise TransferError(
                        f"the download took over {FILE_SECONDS / 60:.0f} minutes",
                        where=shown(url),
                        fix=f"run again to resume, {ELSEWHERE}",
                    )
                if limit is not None and sent + len(chunk) > limit:
                    what = f"the server sent more than the {limit} bytes expected"
                    raise TransferError(what, where=shown(url), fix="check the server's copy")
                sent += file.write(chunk)
                file.flush()  # The next run resumes from the file's size, and a killed process loses its buffer.
                if sent != total and now - reported > REPORT_SECONDS:
                    progress(sent, total)
                    reported = now
    progress(sent, sent)
    return response.headers


def _untrusted(error: Exception) -> bool:
    return "CERTIFICATE_VERIFY_FAILED" in str(error)


def _may_pass(error: Exception) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code in (408, 429)
    speaks_no_tls = any(sign in str(error) for sign in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"))
    return isinstance(error, httpx.TransportError | _Passing) and not _untrusted(error) and not speaks_no_tls


def _explained(url: str, error: Exception) -> TransferError:
    what = f"the download failed: {str(error) or type(error).__name__}"
    fix = f"check the network and HTTPS_PROXY and run again, {ELSEWHERE}"
    status = None
    if isinstance(error, httpx.HTTPStatusError):  # Its own text quotes the URL, password and all.
        status = error.response.status_code
        what = f"the server answered {status} {httpx.codes.get_reason_phrase(status)}"
        if status == httpx.codes.NOT_FOUND:
            fix = f"check that this version exists, {ELSEWHERE}"
        elif status == httpx.codes.TOO_MANY_REQUESTS or error.response.headers.get("X-RateLimit-Remaining") == "0":
            what += ": its rate limit for this IP address is used up"
            fix = f"run the command again later, {ELSEWHERE}"
        elif status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN) and httpx.URL(url).userinfo:
            fix = f"check the credentials in the URL, {ELSEWHERE}"
        elif status == httpx.codes.UNAUTHORIZED:
            fix = f"add user:password@ to the URL, {ELSEWHERE}"
        elif status == httpx.codes.FORBIDDEN:
            fix = f"check that the server, and any proxy or firewall, permits {error.request.url.host}, {ELSEWHERE}"
    elif _untrusted(error):
        fix = "add the server's CA to the system's trust store, or set SSL_CERT_FILE to it"
    explained = TransferError(what, where=shown(url), fix=fix)
    explained.status, explained.untrusted = status, _untrusted(error)
    return explained
