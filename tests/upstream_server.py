"""A loopback server that offers a flat folder of binaries as the upstream sites would.

    python -m tests.upstream_server FOLDER SOURCE_FILE [--kubernetes 1.34.3] [--corrupt kubelet]

It prints its address once SOURCE_FILE, for DOWNLOAD_SOURCE, is written. Both architectures get the same binaries.
"""

import argparse
import hashlib
import json
import re
import shutil
import signal
import tarfile
import tempfile
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, fields, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from bootstrap.release.catalog import ARCHITECTURES, BINARIES
from bootstrap.release.sources import DATA
from bootstrap.release.versions import Versions, defaults

SIGNED = (
    "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{}"
    "-----BEGIN PGP SIGNATURE-----\n\niQ==\n-----END PGP SIGNATURE-----\n"
)


class UpstreamServer(ThreadingHTTPServer):
    """Serves while used as a context manager. `https://HOST/PATH` upstream is `/HOST/PATH` here.

    `faults[FILE_NAME]` lists what the next requests for that file meet: an HTTP status, "cut" (half of the body),
    "stall" (half, then silence), "whole" (Range is ignored), "redirect" or "rate-limit" (as GitHub's API reports it).
    Files in `corrupt` always have a wrong byte.
    """

    request_queue_size = 64

    def __init__(self, folder: Path, versions: Versions, port: int = 0) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="kbs-upstream-")
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.folder, self.versions = folder, versions
        self.files: dict[str, Path] = {}
        self.pins: dict[str, str] = {}
        self.requests: list[tuple[str, dict[str, str]]] = []
        self.faults: dict[str, list[int | str]] = defaultdict(list)
        self.corrupt: set[str] = set()
        self.closing = threading.Event()
        self._lay_out()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()
        self._scratch.cleanup()

    def write_source(self, path: Path, pinned: bool = False) -> Path:
        """The built-in upstream source, pointed here. Its own pins let these files pass for versions that kbs pins."""
        text = (DATA / "upstream.toml").read_text().replace("https://", f"{self.url}/")
        pins = "".join(f'"{key}" = "{sha256}"\n' for key, sha256 in self.pins.items())
        path.write_text(f"{text}\n[sha256]\n{pins}" if pinned else text)
        return path

    def publish(self, path: str, content: str | bytes) -> None:
        self.files[path] = self._new_file()
        self.files[path].write_bytes(content.encode() if isinstance(content, str) else content)

    def _new_file(self) -> Path:
        with tempfile.NamedTemporaryFile(dir=self._scratch.name, delete=False) as file:
            return Path(file.name)

    def _archive(self, component: str, prefix: str) -> Path:
        path = self._new_file()
        # Level 0 is still gzip, and keeps the start quick with real binaries.
        with tarfile.open(path, "w:gz", compresslevel=0, dereference=True) as archive:
            archive.addfile(tarfile.TarInfo(f"{prefix}README.md"))
            for name in BINARIES[component]:
                if (self.folder / name).exists():
                    archive.add(self.folder / name, prefix + name)
        return path

    def _offer(self, name: str, version: str, arch: str, path: str, file: Path) -> str:
        self.files[path] = file
        with file.open("rb") as content:
            self.pins[f"{name}/{version}/{arch}"] = sha256 = hashlib.file_digest(content, "sha256").hexdigest()
        return sha256

    def _lay_out(self) -> None:
        """Spelled out apart from the source files, so that a slip in either shows."""
        self._lay_out_kubernetes()
        folder, sums = self._release("etcd", "etcd-io/etcd", "etcd-v{v}-linux-{a}.tar.gz", "etcd-v{v}-linux-{a}/")
        self.publish(f"{folder}/SHA256SUMS", _lines(sums))

        for component, repository, asset, prefix, suffix in [
            ("containerd", "containerd/containerd", "containerd-static-{v}-linux-{a}.tar.gz", "bin/", "sha256sum"),
            ("cni", "containernetworking/plugins", "cni-plugins-linux-{a}-v{v}.tgz", "./", "sha256"),
        ]:
            folder, sums = self._release(component, repository, asset, prefix)
            for name, sha256 in sums.items():
                self.publish(f"{folder}/{name}.{suffix}", _lines({name: sha256}))

        folder, sums = self._release("runc", "opencontainers/runc", "runc.{a}", None)
        self.publish(f"{folder}/runc.sha256sum", SIGNED.format(_lines(sums)))

        _, sums = self._release("flannel", "flannel-io/flannel", "flannel-v{v}-linux-{a}.tar.gz", "")
        release = {"assets": [{"name": name, "digest": f"sha256:{sha256}"} for name, sha256 in sums.items()]}
        self.publish(
            f"/api.github.com/repos/flannel-io/flannel/releases/tags/v{self.versions.flannel}", json.dumps(release)
        )
        button = '<clipboard-copy aria-label="Copy to clipboard digest for {}" type="button" value="sha256:{}">\n'
        page = "".join(button.format(*asset) for asset in sums.items())
        self.publish(f"/github.com/flannel-io/flannel/releases/expanded_assets/v{self.versions.flannel}", page)

    def _lay_out_kubernetes(self) -> None:
        version, server = self.versions.kubernetes, self._archive("kubernetes", "kubernetes/server/bin/")
        for arch in ARCHITECTURES:
            path = f"/dl.k8s.io/v{version}/kubernetes-server-linux-{arch}.tar.gz"
            self.publish(f"{path}.sha256", self._offer("kubernetes", version, arch, path, server))
            for name in BINARIES["kubernetes"]:
                if (self.folder / name).exists():
                    path = f"/dl.k8s.io/release/v{version}/bin/linux/{arch}/{name}"
                    self.publish(f"{path}.sha256", self._offer(name, version, arch, path, self.folder / name))

    def _release(self, component: str, repository: str, asset: str, prefix: str | None) -> tuple[str, dict[str, str]]:
        """Offers a GitHub release; with no `prefix`, of bare binaries. Returns its folder and each asset's sha256."""
        version = getattr(self.versions, component)
        folder, sums = f"/github.com/{repository}/releases/download/v{version}", {}
        for arch in ARCHITECTURES:
            name = asset.format(v=version, a=arch)
            file = (
                self.folder / component
                if prefix is None
                else self._archive(component, prefix.format(v=version, a=arch))
            )
            if file.exists():
                sums[name] = self._offer(component, version, arch, f"{folder}/{name}", file)
        return folder, sums


def _lines(sums: dict[str, str]) -> str:
    return "".join(f"{sha256}  {name}\n" for name, sha256 in sums.items())


class _Handler(BaseHTTPRequestHandler):
    server: UpstreamServer

    def do_GET(self) -> None:
        # A request that is sent to a proxy names the host too.
        path = re.sub("^http://[^/]*", "", self.path).partition("?")[0]
        name = path.rpartition("/")[2]
        self.server.requests.append((path, dict(self.headers)))
        fault = self.server.faults[name].pop(0) if self.server.faults[name] else None
        if isinstance(fault, int) or path not in self.server.files:
            self.send_error(fault if isinstance(fault, int) else 404)
        elif fault == "rate-limit":
            self._head(403, {"X-RateLimit-Remaining": "0"})
        elif fault == "redirect":
            self._head(302, {"Location": f"{path}?moved"})
        else:
            with suppress(ConnectionError):
                self._send(self.server.files[path], fault, name in self.server.corrupt)

    def _send(self, file: Path, fault: str | None, corrupt: bool) -> None:
        size = file.stat().st_size
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start = int(asked[1]) if asked and fault != "whole" else 0
        if start and start >= size:
            self.send_error(416)
            return
        extent = {"Content-Range": f"bytes {start}-{size - 1}/{size}"} if start else {}
        self._head(206 if start else 200, {"Content-Length": str(size - start), **extent})
        with file.open("rb") as content:
            content.seek(start)
            if corrupt:
                self.wfile.write(bytes([content.read(1)[0] ^ 1]))
            if fault in ("cut", "stall"):
                self.wfile.write(content.read((size - start) // 2))
            else:
                shutil.copyfileobj(content, self.wfile)
        if fault == "stall":
            self.server.closing.wait()

    def _head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """`requests` is the log."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("source_file", type=Path)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--corrupt", action="append", default=[], metavar="FILE_NAME")
    parser.add_argument("--no-pins", action="store_true", help="leave these files' checksums out of the source file")
    for component in fields(Versions):
        parser.add_argument(f"--{component.name}", metavar="VERSION")
    options = parser.parse_args()
    versions = defaults(options.kubernetes)
    chosen = {name: getattr(options, name) for name in asdict(versions) if name != "kubernetes"}
    versions = replace(versions, **{name: version for name, version in chosen.items() if version})
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), UpstreamServer(options.folder, versions, options.port) as server:
        server.corrupt.update(options.corrupt)
        server.write_source(options.source_file, pinned=not options.no_pins)
        print(server.url, flush=True)
        server.closing.wait()


if __name__ == "__main__":
    main()
