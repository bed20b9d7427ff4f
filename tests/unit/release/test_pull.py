import base64
import gzip
import json
import os
import random
import shutil
import tarfile
import threading
import tracemalloc
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from bootstrap.errors import KbsError
from bootstrap.events import Caution, Transfer
from bootstrap.lab.images import pack
from bootstrap.release import transfer
from bootstrap.release.cache import cache_dir
from bootstrap.release.manifests import digest_of
from bootstrap.release.pull import pull
from bootstrap.release.registries import RegistryAccess
from tests.registry_server import DOCKER, OCI, PROGRAM, RegistryServer

pytestmark = [
    pytest.mark.allow_hosts(["127.0.0.1"]),
    pytest.mark.skipif(not PROGRAM.exists() and os.environ.get("CI") != "true", reason="needs docker-registry"),
]

LOGIN = ("me", "hunter2:ü")
BASIC = "Basic " + base64.b64encode(":".join(LOGIN).encode()).decode()


def config(arch):
    return json.dumps({"os": "linux", "architecture": arch}).encode()


def layer(seed, size=50_000):
    return gzip.compress(random.Random(seed).randbytes(size), 0, mtime=0)


LAYERS = [layer("base"), layer("top")]


def loaded(blob):
    """The name, the configuration and the layers, found as an importer finds them."""
    with tarfile.open(blob.path) as tar:

        def read(descriptor):
            content = tar.extractfile("blobs/" + descriptor["digest"].replace(":", "/")).read()
            assert (digest_of(content), len(content)) == (descriptor["digest"], descriptor["size"])
            return content

        [entry] = json.load(tar.extractfile("index.json"))["manifests"]
        manifest = json.loads(read(entry))
        assert entry["mediaType"] == manifest["mediaType"]
        name = entry["annotations"]["io.containerd.image.name"]
        return name, read(manifest["config"]), [read(each) for each in manifest["layers"]]


class Front(BaseHTTPRequestHandler):
    """Stands before the real registry as a public one does: it wants a token, and sends layers to a CDN."""

    def do_GET(self):
        front, url, authorization = self.server, urlsplit(self.path), self.headers["Authorization"]
        front.seen.append((url.path, parse_qs(url.query), self.headers))
        if canned := next((answer for part, answer in front.canned.items() if part in url.path), None):
            canned(self)
        elif url.path == "/token":
            allowed = front.password in (None, authorization)
            self.answer(200 if allowed else 401, json.dumps({"token": front.token}).encode())
        elif front.token and authorization != f"Bearer {front.token}":
            self.challenge()
        elif front.cdn and "/blobs/" in url.path:
            self.answer(307, headers={"Location": front.cdn.url + url.path})
        else:
            self.relay()

    def challenge(self):
        demand = f'Bearer realm="{self.server.url}/token",service="front",scope="repository:app:pull"'
        self.answer(401, headers={"WWW-Authenticate": demand})

    def relay(self, cut=False):
        asked = {name: self.headers[name] for name in ("Accept", "Range") if name in self.headers}
        found = self.server.client.get(urlsplit(self.path).path, headers=asked)
        body = found.content[: len(found.content) // 2] if cut else found.content
        self.answer(found.status_code, body, found.headers)

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for header in ({"content-length": len(body)} | dict(headers)).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """`seen` is the log."""


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(transfer, "PAUSES", (0,))


@pytest.fixture(scope="module")
def registry():
    with RegistryServer() as registry:
        registry.push_image("app", "1", config("amd64"), LAYERS)
        yield registry


@pytest.fixture(scope="module")
def private():
    with RegistryServer(tls=True, login=LOGIN) as registry:
        registry.push_image("app", "1", config("amd64"), LAYERS)
        yield registry


@pytest.fixture
def new_front(registry):
    fronts = []

    def start(token=None, password=None, cdn=None):
        fronts.append(front := ThreadingHTTPServer(("127.0.0.1", 0), Front))
        front.host = f"127.0.0.1:{front.server_port}"
        front.url, front.seen, front.canned, front.client = f"http://{front.host}", [], {}, client
        front.token, front.password, front.cdn = token, password, cdn
        threading.Thread(target=front.serve_forever, args=[0.002], daemon=True).start()
        return front

    with httpx.Client(base_url=registry.url, verify=False) as client:
        yield start
    for front in fronts:
        front.shutdown()
        front.server_close()


def mirrored(front, **access):
    """Pulls an image whose own registry is down, so that only `front` can answer."""
    return pull("127.0.0.1:1/app:1", "amd64", RegistryAccess({"127.0.0.1:1": (front.url,)}, **access), [].append)


def plain(registry, name, arch="amd64", events=lambda event: None):
    return pull(f"{registry.host}/{name}", arch, RegistryAccess(insecure=(registry.host,)), events)


@pytest.mark.parametrize("types", [DOCKER, OCI], ids=["docker", "oci"])
def test_an_index_gives_the_hosts_platform_by_tag_and_by_digest(registry, types):
    platforms = ["windows/amd64", "linux/amd64/v3", "linux/amd64", "linux/arm64/v8", "unknown/unknown"]
    images = {p: registry.push_image("multi", "part", config(p.split("/")[1]), [layer(p)], types) for p in platforms}
    digest, name = registry.push_index("multi", "1", images, types)["digest"], f"{registry.host}/multi"
    assert loaded(plain(registry, "multi:1")) == (f"{name}:1", config("amd64"), [layer("linux/amd64")])
    by_digest = plain(registry, f"multi:stale@{digest}", "arm64")
    assert loaded(by_digest) == (f"{name}@{digest}", config("arm64"), [layer("linux/arm64/v8")])
    with pytest.raises(KbsError, match="is for linux/amd64, linux/arm64, windows/amd64, not linux/s390x"):
        plain(registry, "multi:1", "s390x")


def test_a_saved_archive_comes_back_under_its_short_name_through_a_mirror(registry, tmp_path):
    (tmp_path / "sh").write_bytes(b"program")
    pack(tmp_path / "saved.tar", "busybox:latest", ["/sh"], {"/sh": tmp_path / "sh"})
    assert registry.push_archive(tmp_path / "saved.tar") == [f"{registry.host}/library/busybox:latest"]
    access, events = RegistryAccess({"docker.io": ("http://127.0.0.1:1", f"{registry.url}/v2/")}), []
    # Should both mirrors fail, this proxy keeps the last try on loopback.
    proxies = {"HTTPS_PROXY": "http://127.0.0.1:1"}
    name, _, [content] = loaded(pull("busybox", "amd64", access, events.append, proxies))
    assert name == "docker.io/library/busybox:latest"
    assert b"program" in gzip.decompress(content)
    assert ["since http://127.0.0.1:1 failed" in e.text for e in events if isinstance(e, Caution)] == [True]


def test_the_archive_is_reproducible_and_progress_reaches_its_total(registry):
    first = plain(registry, "app:1", events=(events := []).append)
    total = len(config("amd64")) + sum(map(len, LAYERS))
    assert events[-1] == Transfer("download", f"{registry.host}/app:1", total, total)
    with tarfile.open(first.path) as tar:
        assert {(member.mtime, member.uid, member.uname) for member in tar} == {(0, 0, "")}
    shutil.rmtree(cache_dir())
    assert plain(registry, "app:1") == first


def test_a_repeated_layer_is_stored_once_and_memory_stays_small(registry):
    registry.push_image("large", "1", config("amd64"), [large := layer("large", 12 << 20), large])
    tracemalloc.start()
    blob = plain(registry, "large:1")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20
    assert blob.size < 13 << 20


@pytest.mark.parametrize(
    ("name", "arch", "message"),
    [("app:2", "amd64", r"(?s)app:2: cannot be pulled.*404.*name and tag"), ("app:1", "arm64", "is for linux/amd64")],
)
def test_an_image_that_is_not_there(registry, name, arch, message):
    with pytest.raises(KbsError, match=message):
        plain(registry, name, arch)


def test_a_damaged_layer_is_refused_and_not_kept(registry):
    registry.push_image("damaged", "1", config("amd64"), [content := layer("damaged")])
    registry.stored(digest := digest_of(content)).write_bytes(content[::-1])
    with pytest.raises(KbsError, match=f"a layer should be {digest}"):
        plain(registry, "damaged:1")
    assert not [*cache_dir().glob("images/*.tar"), *cache_dir().glob(f"images/{digest[7:]}")]


@pytest.mark.parametrize("by_digest", [True, False])
def test_a_changed_manifest_is_refused(registry, new_front, by_digest):
    digest = registry.push_image("app", "1", config("amd64"), LAYERS)["digest"]
    changed, front = registry.stored(digest).read_bytes() + b" ", new_front()
    claim = {"Docker-Content-Digest": digest_of(changed) if by_digest else digest}
    front.canned["manifests"] = lambda request: request.answer(200, changed, claim)
    image = f"127.0.0.1:1/app@{digest}" if by_digest else "127.0.0.1:1/app:1"
    with pytest.raises(KbsError, match=f"the manifest should be {digest}"):
        pull(image, "amd64", RegistryAccess({"127.0.0.1:1": (front.url,)}), [].append)


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("manifests", b"<html>", "not a container image's manifest"),
        ("manifests", b'{"schemaVersion": 1}', "schema 1"),
        ("manifests", b'{"schemaVersion": 2, "config": {"digest": "../x", "size": 1}, "layers": []}', "sha256 digests"),
        ("blobs", bytes(100), "more than the 40 bytes"),
        ("token", b"<html>", "gave no token"),
        ("token", b"{}", "gave no token"),
        ("token", b'{"token": 1}', "gave no token"),
    ],
    ids=["page", "schema 1", "path", "too long", "token page", "no token", "numeric token"],
)
def test_odd_answers(new_front, capfd, path, body, message):
    front = new_front(token="t")
    front.canned[path] = lambda request: request.answer(200, body)
    with pytest.raises(KbsError, match=message):
        mirrored(front)
    assert capfd.readouterr() == ("", "")


class TestPrivateRegistry:
    def get(self, private, **access):
        return pull(f"{private.host}/app:1", "amd64", RegistryAccess(**access), [].append)

    def test_its_ca_and_a_login(self, private):
        assert loaded(self.get(private, ca_file=private.ca_file, credentials={private.host: LOGIN}))[2] == LAYERS

    def test_insecure_skips_verification_for_that_host_alone(self, private):
        assert loaded(self.get(private, insecure=(private.host,), credentials={private.host: LOGIN}))[2] == LAYERS
        with pytest.raises(KbsError, match=f"give kbs the CA of {private.host}"):
            self.get(private, insecure=("127.0.0.1:1",))

    def test_a_missing_or_wrong_login(self, private):
        with pytest.raises(KbsError, match=f"(?s)401.*give a login for {private.host}"):
            self.get(private, ca_file=private.ca_file)
        with pytest.raises(KbsError, match="check the login") as caught:
            self.get(private, ca_file=private.ca_file, credentials={private.host: ("me", "hunter3")})
        assert "hunter3" not in str(caught.value)

    def test_a_file_that_is_no_ca(self, private, tmp_path):
        (tmp_path / "ca.pem").write_text("words")
        with pytest.raises(KbsError, match=r"ca\.pem: cannot be used as a CA"):
            self.get(private, ca_file=tmp_path / "ca.pem")

    def test_plain_http_needs_consent(self, registry):
        with pytest.raises(KbsError, match="must be listed as insecure"):
            self.get(registry)


@pytest.mark.parametrize("password", [None, BASIC], ids=["anonymous", "login"])
def test_one_token_serves_the_pull_and_the_cdn_sees_no_secret(new_front, password):
    front = new_front(token="t", password=password, cdn=new_front())
    credentials = {front.host if password else "127.0.0.1:1": LOGIN}
    assert loaded(mirrored(front, credentials=credentials))[2] == LAYERS
    tokens = [(query, headers["Authorization"]) for path, query, headers in front.seen if path == "/token"]
    assert tokens == [({"service": ["front"], "scope": ["repository:app:pull"]}, password)]
    assert [headers["Authorization"] for _, _, headers in front.cdn.seen] == [None] * 3
    assert front.seen[0][1] == {"ns": ["127.0.0.1:1"]}


@pytest.mark.parametrize(
    ("challenge", "expected_query"),
    [
        ('bearer Realm="URL/token?a=b", scope="app:pull,push"', {"a": ["b"], "scope": ["app:pull,push"]}),
        ('Bearer realm="HOST/token",service=front,error=""', {"service": ["front"]}),
    ],
)
def test_challenge_forms(new_front, challenge, expected_query):
    def send_challenge(request):
        front.canned = {"token": lambda request: request.answer(200, b'{"access_token": "t"}')}
        header = challenge.replace("URL", front.url).replace("HOST", front.host)
        request.answer(401, headers={"WWW-Authenticate": header})

    front = new_front(token="t")
    front.canned["manifests"] = send_challenge
    assert loaded(mirrored(front))[2] == LAYERS
    assert [query for path, query, _ in front.seen if path == "/token"] == [expected_query]


def test_a_cdn_cannot_ask_for_the_password(new_front):
    front = new_front(cdn=new_front(token="t"))
    with pytest.raises(KbsError, match="401"):
        mirrored(front, credentials={front.host: LOGIN})
    assert "/token" not in [path for path, _, _ in front.cdn.seen]


def test_a_cut_layer_resumes_with_a_renewed_token(new_front):
    def cut_once(request):
        front.canned, front.token = {}, "renewed"
        request.relay(cut=True)

    front = new_front(token="t")
    front.canned[digest_of(LAYERS[0])] = cut_once
    assert loaded(mirrored(front))[2] == LAYERS
    assert f"bytes={len(LAYERS[0]) // 2}-" in [headers["Range"] for _, _, headers in front.seen]


def test_layers_come_together_and_only_once(new_front):
    def wait_for_the_other(request):
        both.wait()
        request.relay()

    front, both = new_front(), threading.Barrier(2, timeout=60)
    front.canned = {digest_of(content): wait_for_the_other for content in LAYERS}
    first = mirrored(front)
    (cache_dir() / "images" / digest_of(config("amd64"))[7:]).write_bytes(b"damaged")
    assert mirrored(front) == first
    assert sum(digest_of(LAYERS[0]) in path for path, _, _ in front.seen) == 1


@pytest.mark.parametrize("path", ["token", "blobs"])
def test_silence_has_a_deadline(new_front, monkeypatch, path):
    monkeypatch.setattr(transfer, "SILENCE_SECONDS", 0.1)
    front = new_front(token="t")
    front.canned[path] = lambda request: request.rfile.read(1)
    with pytest.raises(KbsError, match="timed out"):
        mirrored(front)


def test_proxy_settings_win_over_the_environment(new_front, monkeypatch):
    proxy, access = new_front(), RegistryAccess(insecure=("127.0.0.1:1",))
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:2")
    blob = pull("127.0.0.1:1/app:1", "amd64", access, [].append, {"HTTP_PROXY": proxy.url, "NO_PROXY": ""})
    assert loaded(blob)[2] == LAYERS
    with pytest.raises(KbsError, match="refused"):
        pull("127.0.0.1:1/app:1", "amd64", access, [].append, {"HTTP_PROXY": proxy.url, "NO_PROXY": "a, 127.0.0.1"})
