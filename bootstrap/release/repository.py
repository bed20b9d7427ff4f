"""One image's repository on one server: verified manifests and layers, and why they could not be had."""

import os
import tempfile
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import httpx

from bootstrap.config.reference import DOCKER_HUB, DOCKER_HUB_SERVER, Reference, registry_host
from bootstrap.errors import KbsError
from bootstrap.release.blobs import fill_verified
from bootstrap.release.cache import locked, writing
from bootstrap.release.login import Login
from bootstrap.release.manifests import MEDIA_TYPES, Manifest, Part, digest_of, read_manifest
from bootstrap.release.registries import RegistryAccess
from bootstrap.release.route import Route
from bootstrap.release.transfer import Progress, TransferError, fetch

LONGEST_MANIFEST = 4 << 20
LAYERS_AT_ONCE = 4


class Repository:
    def __init__(self, server: str, image: Reference, access: RegistryAccess, route: Route) -> None:
        self.server, self._host = server, registry_host(server)
        self._base = f"{self.server.rstrip('/').removesuffix('/v2')}/v2/{image.repository}"
        # This tells a mirror of several registries which one is meant.
        self._query = "" if self._host == registry_host(image.host) else f"?ns={image.host}"
        self._credentials = access.credentials.get(self._host)
        self._route, self._login = route, Login(self._credentials, route)
        self._slots = threading.Semaphore(LAYERS_AT_ONCE)

    def manifest(self, tag_or_digest: str, arch: str) -> Manifest:
        with writing("images") as directory, tempfile.NamedTemporaryFile(dir=directory) as file:
            path, copy = f"manifests/{tag_or_digest}", Path(file.name)
            headers = self._fetch(path, copy, LONGEST_MANIFEST, threading.Event(), lambda sent, total: None)
            content = copy.read_bytes()
        found = read_manifest(content, arch)
        expected = tag_or_digest if ":" in tag_or_digest else headers.get("Docker-Content-Digest", "")
        if expected.startswith("sha256:") and digest_of(content) != expected:
            raise _mismatch("the manifest", expected, digest_of(content))
        return self.manifest(found, arch) if isinstance(found, str) else found

    def save(self, part: Part, target: Path, stop: threading.Event, progress: Progress) -> None:
        fetch_rest = partial(self._fetch, f"blobs/{part.digest}", target, part.size, stop, progress)
        with self._slots, locked(target):
            found = "sha256:" + fill_verified(target, [part.digest.removeprefix("sha256:")], fetch_rest)
            if found != part.digest:
                raise _mismatch("a layer", part.digest, found)
            os.utime(target)
            progress(size := target.stat().st_size, size)

    def _fetch(self, path: str, target: Path, limit: int, stop: threading.Event, progress: Progress) -> httpx.Headers:
        url, accept = f"{self._base}/{path}{self._query}", {"Accept": ", ".join([*MEDIA_TYPES, "*/*"])}
        try:
            return fetch(url, target, stop, progress, route=self._route, auth=self._login, headers=accept, limit=limit)
        except TransferError as error:
            raise KbsError(error.what, fix=self._remedy(error)) from None

    def _remedy(self, error: TransferError) -> str:
        if error.untrusted:
            return f"give kbs the CA of {self._host}, or list it as an insecure registry"
        match error.status:
            case 401 | 403:
                verb = "check the" if self._credentials else "give a"
                return f"check the image's name, and {verb} login for {self._host}"
            case 404:
                return "check the image's name and tag"
            case 429:
                return f"wait, give a login for {self._host}, or use a mirror"
        return "check the network and HTTPS_PROXY, or use a mirror; a plain HTTP registry must be listed as insecure"


def repositories(image: Reference, access: RegistryAccess, proxies: Mapping[str, str]) -> list[Repository]:
    """Where to ask, in order."""
    host = registry_host(image.host)
    servers = list(access.mirrors.get(host, ()))
    schemes = ("https", "http") if host in access.insecure else ("https",)
    servers += [f"{scheme}://{DOCKER_HUB_SERVER if host == DOCKER_HUB else host}" for scheme in schemes]
    route = Route(proxies, access.ca_file, access.insecure)
    return [Repository(server, image, access, route) for server in servers]


def _mismatch(subject: str, expected: str, found: str) -> KbsError:
    what = f"{subject} should be {expected} but is {found}, and was thrown away"
    return KbsError(what, fix="run again; if it stays so, mend the server's copy or use another")
