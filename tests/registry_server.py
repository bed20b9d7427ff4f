"""Runs Debian's docker-registry in a scratch folder, and pushes `docker save` archives into it.

    python -m tests.registry_server [ARCHIVE...] [--address 127.0.0.1] [--tls CA_FILE] [--login USER:PASSWORD]

Once all is pushed it prints its URL, and then each image's name.
"""

import argparse
import gzip
import json
import re
import signal
import ssl
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

import bcrypt
import httpx

from bootstrap.config.reference import parse_reference
from bootstrap.pki.certificates import Identity, certificate_pem, issue, new_authority
from bootstrap.release.manifests import digest_of

PROGRAM = Path("/usr/bin/docker-registry")
START_SECONDS = 20
OCI = {
    "index": "application/vnd.oci.image.index.v1+json",
    "manifest": "application/vnd.oci.image.manifest.v1+json",
    "config": "application/vnd.oci.image.config.v1+json",
    "layer": "application/vnd.oci.image.layer.v1.tar+gzip",
}
DOCKER = {
    "index": "application/vnd.docker.distribution.manifest.list.v2+json",
    "manifest": "application/vnd.docker.distribution.manifest.v2+json",
    "config": "application/vnd.docker.container.image.v1+json",
    "layer": "application/vnd.docker.image.rootfs.diff.tar.gzip",
}

Descriptor = dict[str, Any]


class RegistryServer:
    """Serves while used as a context manager, at `host` and `url`. With `tls`, `ca_file` is its private CA."""

    def __init__(
        self, address: str = "127.0.0.1", port: int = 0, *, tls: bool = False, login: tuple[str, str] | None = None
    ) -> None:
        self.address, self.port, self.tls, self.login = address, port, tls, login

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kbs-registry-")))
            self.ca_file = self._folder / "ca.pem" if self.tls else None
            log = self._folder / "log"
            with log.open("w") as output:
                # No environment, since any REGISTRY_* variable would override the configuration.
                process = subprocess.Popen([PROGRAM, "serve", self._configure()], stdout=output, stderr=output, env={})
            stack.enter_context(process)
            stack.callback(process.kill)
            self.host = _listening_at(process, log)
            self.url = f"{'https' if self.tls else 'http'}://{self.host}"
            trust = ssl.create_default_context(cafile=self.ca_file) if self.tls else False
            client = httpx.Client(base_url=self.url, auth=self.login, verify=trust, trust_env=False, timeout=60)
            self._client = stack.enter_context(client)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def push_archive(self, archive: Path, types: Mapping[str, str] = DOCKER) -> list[str]:
        """Keeps each image's repository and tag, so this can mirror any registry. Returns their names here."""
        names = []
        with tarfile.open(archive) as tar:

            def read(name: str) -> bytes:
                member = tar.extractfile(name)
                assert member, f"{name} is not a file"
                return member.read()

            for image in json.loads(read("manifest.json")):
                for name in map(parse_reference, image["RepoTags"]):
                    layers = [read(layer) for layer in image["Layers"]]
                    self.push_image(name.repository, name.tag_or_digest, read(image["Config"]), layers, types)
                    names.append(f"{self.host}/{name.repository}:{name.tag_or_digest}")
        return names

    def push_image(
        self, repository: str, tag: str, config: bytes, layers: Sequence[bytes], types: Mapping[str, str] = DOCKER
    ) -> Descriptor:
        packed = [layer if layer.startswith(b"\x1f\x8b") else gzip.compress(layer, 1, mtime=0) for layer in layers]
        parts = {
            "config": self._push_blob(repository, config, types["config"]),
            "layers": [self._push_blob(repository, layer, types["layer"]) for layer in packed],
        }
        return self._push_manifest(repository, tag, parts, types["manifest"])

    def push_index(
        self, repository: str, tag: str, images: Mapping[str, Descriptor], types: Mapping[str, str] = DOCKER
    ) -> Descriptor:
        """`images` is by platform, such as linux/arm64/v8."""
        entries = [
            image | {"platform": dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False))}
            for platform, image in images.items()
        ]
        return self._push_manifest(repository, tag, {"manifests": entries}, types["index"])

    def stored(self, digest: str) -> Path:
        """The registry's own copy of a layer or a manifest, for a test to damage."""
        sha256 = digest.removeprefix("sha256:")
        return self._folder / "data/docker/registry/v2/blobs/sha256" / sha256[:2] / sha256 / "data"

    def _push_blob(self, repository: str, content: bytes, media_type: str) -> Descriptor:
        upload = self._client.post(f"/v2/{repository}/blobs/uploads/").raise_for_status().headers["Location"]
        url = httpx.URL(upload).copy_add_param("digest", digest_of(content))
        self._client.put(url, content=content).raise_for_status()
        return _descriptor(content, media_type)

    def _push_manifest(self, repository: str, tag: str, fields: Descriptor, media_type: str) -> Descriptor:
        content = json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()
        url = f"/v2/{repository}/manifests/{tag}"
        self._client.put(url, content=content, headers={"Content-Type": media_type}).raise_for_status()
        return _descriptor(content, media_type)

    def _configure(self) -> str:
        def write(name: str, content: bytes) -> str:
            (self._folder / name).write_bytes(content)
            return str(self._folder / name)

        config: dict[str, Any] = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self._folder / "data")}},
            "http": {"addr": f"{self.address}:{self.port}"},
        }
        if self.tls:
            authority = new_authority("test registry CA", now := datetime.now(UTC))
            identity = Identity("registry", "registry", names=frozenset([self.address]), client=False)
            certificate, key = issue(identity, authority, now, timedelta(days=7))
            write("ca.pem", certificate_pem(authority.certificate))
            config["http"]["tls"] = {"certificate": write("tls.pem", certificate), "key": write("tls.key", key)}
        if self.login:
            user, password = (text.encode() for text in self.login)
            line = b"%s:%s\n" % (user, bcrypt.hashpw(password, bcrypt.gensalt(4)))
            config["auth"] = {"htpasswd": {"realm": "test", "path": write("htpasswd", line)}}
        return write("config.yml", json.dumps(config).encode())


def _descriptor(content: bytes, media_type: str) -> Descriptor:
    return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}


def _listening_at(process: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + START_SECONDS
    while not (found := re.search(r'listening on ([^\s,"]+)[,"]', log.read_text())):
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"docker-registry did not start:\n{log.read_text()}")
        time.sleep(0.01)
    return found[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("archives", type=Path, nargs="*")
    parser.add_argument("--address", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--tls", type=Path, metavar="CA_FILE", help="serve TLS, and write its CA here")
    parser.add_argument("--login", metavar="USER:PASSWORD")
    options = parser.parse_args()
    if not PROGRAM.exists():
        parser.error(f"{PROGRAM} is missing: apt-get install docker-registry")
    login = options.login and options.login.partition(":")[::2]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    server = RegistryServer(options.address, options.port, tls=bool(options.tls), login=login)
    with suppress(KeyboardInterrupt), server:
        if server.ca_file:
            options.tls.write_bytes(server.ca_file.read_bytes())
        names = [name for archive in options.archives for name in server.push_archive(archive)]
        print(server.url, *names, sep="\n", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
