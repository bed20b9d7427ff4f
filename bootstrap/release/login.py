"""Answers a registry's Basic or Bearer authentication challenge."""

import base64
import threading
from collections.abc import Generator
from urllib.request import parse_http_list, parse_keqv_list

import httpx

from bootstrap.errors import KbsError
from bootstrap.release.route import Route
from bootstrap.release.transfer import open_client


class Login(httpx.Auth):
    """For one repository on one server. httpx drops the header when a redirect leaves that server."""

    def __init__(self, credentials: tuple[str, str] | None, route: Route) -> None:
        self._route = route
        self._basic_headers: dict[str, str] = {}
        if credentials:
            self._basic_headers["Authorization"] = f"Basic {base64.b64encode(':'.join(credentials).encode()).decode()}"
        self._headers: dict[str, str] = {}
        self._lock = threading.Lock()

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response]:
        request.headers.update(sent_headers := self._headers)
        response = yield request
        # A host that a redirect led to could name any token server, and so collect the password.
        if response.status_code != httpx.codes.UNAUTHORIZED or response.url.netloc != request.url.netloc:
            return
        scheme, _, parameters = response.headers.get("WWW-Authenticate", "").partition(" ")
        if scheme.lower() == "bearer":
            with self._lock:
                if self._headers is sent_headers:  # Otherwise another layer's download has just renewed the token.
                    self._headers = {"Authorization": f"Bearer {self._fetch_token(parameters, response.url.scheme)}"}
        elif scheme.lower() == "basic" and self._basic_headers:
            self._headers = self._basic_headers
        else:
            return
        request.headers.update(self._headers)
        yield request

    def _fetch_token(self, parameters: str, registry_scheme: str) -> str:
        """`parameters` is the challenge after its scheme: the token server's URL in `realm`, `service` and `scope`."""
        try:
            challenge = {name.lower(): value for name, value in parse_keqv_list(parse_http_list(parameters)).items()}
            realm = challenge["realm"]
            url = httpx.URL(realm if "://" in realm else f"{registry_scheme}://{realm}")
            if self._basic_headers and (registry_scheme, url.scheme) == ("https", "http"):
                raise KbsError("it asks for the password over plain HTTP", fix="give its token service an https:// URL")
            query = {name: challenge[name] for name in ("service", "scope") if challenge.get(name)}
            with open_client(self._route, headers=self._basic_headers) as client:
                document = client.get(url.copy_merge_params(query)).raise_for_status().json()
            token: str = document.get("token") or document["access_token"]
            if token.isascii() and token.split() == [token]:
                return token
        except ValueError, LookupError, AttributeError:
            pass
        raise KbsError("its token service gave no token", fix="check that it is a registry")
