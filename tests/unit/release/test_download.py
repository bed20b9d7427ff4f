import base64
import datetime
import hashlib
import io
import ipaddress
import random
import signal
import ssl
import subprocess
import sys
import tarfile
import time
from dataclasses import replace
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bootstrap.errors import KbsError
from bootstrap.events import Transfer
from bootstrap.release import route, transfer
from bootstrap.release.cache import cache_dir
from bootstrap.release.catalog import ARCHITECTURES, COMPONENT_OF
from bootstrap.release.download import download
from bootstrap.release.sources import load_source
from bootstrap.release.versions import Versions, defaults
from tests.upstream_server import UpstreamServer

pytestmark = pytest.mark.allow_hosts(["127.0.0.1"])

UNPINNED = Versions("1.34.90", "3.6.90", "2.3.90", "1.4.90", "1.9.90", "0.28.90")
SIZE = 100_000
ROOT = Path(__file__).parents[3]


def content(name):
    return random.Random(name).randbytes(SIZE)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def kept():
    return [path for path in (cache_dir() / "downloads").rglob("*") if path.is_file() and path.stat().st_size]


def ranges(server, name):
    return [headers.get("Range") for path, headers in server.requests if path.endswith(f"/{name}")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("binaries")
    for name in COMPONENT_OF:
        (folder / name).write_bytes(content(name))
    return folder


@pytest.fixture
def server(folder, request, monkeypatch):
    monkeypatch.setattr(transfer, "PAUSES", (0, 0, 0))
    with UpstreamServer(folder, getattr(request, "param", UNPINNED)) as server:
        yield server


@pytest.fixture
def get(server, tmp_path):
    def get(*names, arch="amd64", events=lambda event: None, pinned=False, **settings):
        source = load_source(str(server.write_source(tmp_path / "source.toml", pinned)))
        blobs = download(names, server.versions, arch, source, events, **settings)
        assert {name: blob.path.read_bytes() for name, blob in blobs.items()} == {name: content(name) for name in names}
        return blobs

    return get


@pytest.fixture
def other_process(server, tmp_path):
    program = (
        "from bootstrap.release import download, sources; from bootstrap.release.versions import Versions; "
        f"source = sources.load_source({str(server.write_source(tmp_path / 'other.toml'))!r}); "
        f"download.download(['kubelet'], {UNPINNED}, 'amd64', source, lambda event: None)"
    )
    server.faults["kubelet"] = ["stall"]
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 60
            while [path.stat().st_size for path in cache_dir().glob("downloads/*/part")] != [SIZE // 2]:
                assert process.poll() is None, "the other process exited before its download stalled"
                if time.monotonic() > deadline:
                    raise TimeoutError("the bytes that the other process received did not reach the partial file")
                time.sleep(0.01)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_layout_and_checksum_format(get, server, arch):
    events = []
    blobs = get(*COMPONENT_OF, arch=arch, events=events.append)
    assert all((blob.sha256, blob.size) == (sha256(content(name)), SIZE) for name, blob in blobs.items())
    assert sum(arch in path for path, _ in server.requests) == 19
    assert events.count(Transfer("download", "kubelet", SIZE, SIZE)) == 1


def test_only_what_is_asked_is_fetched(get, server):
    get("kubelet")
    assert [path.rpartition("/")[2] for path, _ in server.requests] == ["kubelet.sha256", "kubelet"]


def test_a_second_call_neither_connects_nor_hashes(get, server, monkeypatch):
    first = get("kubelet", "etcd")
    monkeypatch.delattr(transfer, "open_client")
    monkeypatch.delattr(hashlib, "file_digest")
    assert get("kubelet", "etcd", "etcdutl").items() > first.items()


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(bytes(SIZE))])
def test_a_damaged_cached_file_is_fetched_again(get, damage):
    first = get("kubelet", "etcdctl")
    for blob in first.values():
        damage(blob.path)
    assert get("kubelet", "etcdctl") == first


@pytest.mark.parametrize(
    ("name", "file"), [("kubelet", "kubelet"), ("flanneld", "flannel-v0.28.90-linux-amd64.tar.gz")]
)
def test_a_corrupt_file_is_refused_by_name_and_not_kept(get, server, name, file):
    server.corrupt.add(file)
    with pytest.raises(KbsError, match=f"{file} has the wrong checksum"):
        get(name)
    assert kept() == []


@pytest.mark.parametrize("server", [defaults(None)], indirect=True)
class TestPinnedVersions:
    def test_a_mirror_cannot_vouch_for_its_own_file(self, get):
        with pytest.raises(KbsError, match="from the pin for etcd"):
            get("etcd")

    def test_nor_for_a_pinned_binary_in_an_archive(self, get, server):
        url = server.url + "/dl.k8s.io/v{version}/kubernetes-server-linux-{arch}.tar.gz"
        with pytest.raises(KbsError, match="from the pin for kubectl"):
            get("kube-proxy", urls={"kubernetes": url})
        assert kept() == []

    def test_the_user_can(self, get, server):
        get("runc", checksums={"runc": ("0" * 64, sha256(content("runc")))})
        get("kubelet", pinned=True)
        assert len(server.requests) == 2

    def test_the_kubernetes_checksum_is_the_server_archives(self, get, server):
        get("kubelet", "kube-apiserver", checksums={"kubernetes": (server.pins["kubernetes/1.34.11/amd64"],)})
        assert ranges(server, "kubernetes-server-linux-amd64.tar.gz") == [None]


def test_a_new_checksum_is_not_answered_from_the_cache(get):
    get("runc")
    with pytest.raises(KbsError, match="from RUNC_SHA256"):
        get("runc", checksums={"runc": ("0" * 64,)})


def test_nothing_is_fetched_that_cannot_be_verified(get, server, tmp_path):
    server.faults["v0.28.90"] = [403, 403]
    with pytest.raises(KbsError, match=r"(?s)403 Forbidden.*FLANNEL_SHA256"):
        get("flanneld")
    for path, _ in server.requests:
        server.publish(path, '{"assets": []}')
    with pytest.raises(KbsError, match=r"(?s)has no sha256 for.*FLANNEL_SHA256"):
        get("flanneld")
    source = tmp_path / "source.toml"
    source.write_text(source.read_text().replace('checksum = "SHA256SUMS"', ""))
    with pytest.raises(KbsError, match=r"(?s)names no checksum file.*ETCD_SHA256"):
        download(["etcd"], UNPINNED, "amd64", load_source(str(source)), print)
    assert len(server.requests) == 4


def test_flannel_is_verified_without_the_github_api(get, server):
    get("flanneld")
    assert {path.split("/")[1] for path, _ in server.requests} == {"github.com"}


@pytest.mark.parametrize("page", [None, "<html>redesigned</html>"])
def test_the_github_api_is_the_fallback_for_flannel(get, server, page):
    path = "/github.com/flannel-io/flannel/releases/expanded_assets/v0.28.90"
    server.publish(path, page) if page else server.files.pop(path)
    get("flanneld")
    assert [path.split("/")[1] for path, _ in server.requests] == ["github.com", "api.github.com", "github.com"]


@pytest.mark.parametrize(("fault", "advice"), [("rate-limit", "again later"), (403, "proxy or firewall")])
def test_a_refused_checksum_request_gives_advice_that_works(get, server, fault, advice):
    server.faults["v0.28.90"] = [fault] * 4
    with pytest.raises(KbsError) as caught:
        get("flanneld")
    assert advice in caught.value.fix and "FLANNEL_SHA256" in caught.value.fix and "URL" not in caught.value.fix
    get("flanneld", checksums={"flannel": (server.pins["flannel/0.28.90/amd64"],)})


def test_control_plane_binaries_are_verified_by_the_archive_pin(server, tmp_path):
    archive = server.files["/dl.k8s.io/v1.34.90/kubernetes-server-linux-amd64.tar.gz"]
    pins = {"kubernetes/1.34.90/amd64": hashlib.sha512(archive.read_bytes()).hexdigest()}
    source = replace(load_source(str(server.write_source(tmp_path / "source.toml"))), archive_pins=pins)
    arguments = (["kube-apiserver", "kubelet"], UNPINNED, "amd64", source, lambda event: None)
    server.corrupt.add("kubernetes-server-linux-amd64.tar.gz")
    with pytest.raises(KbsError, match="from the pin for kubernetes"):
        download(*arguments)
    server.corrupt.clear()
    assert download(*arguments)["kube-apiserver"].path.read_bytes() == content("kube-apiserver")
    assert {server.files[path] for path, _ in server.requests} == {archive}


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        (["cut"], [None, "bytes=50000-"]),
        (["cut", "whole"], [None, "bytes=50000-"]),
        (["cut", 416], [None, "bytes=50000-", None]),
        (["cut", "redirect"], [None, "bytes=50000-", "bytes=50000-"]),
        (["cut"] * 5, [None, *(f"bytes={start}-" for start in (50000, 75000, 87500, 93750, 96875))]),
        ([503, 429, 500], [None] * 4),
        (["stall"], [None, "bytes=50000-"]),
    ],
)
def test_passing_faults(get, server, monkeypatch, faults, expected):
    if "stall" in faults:
        monkeypatch.setattr(transfer, "SILENCE_SECONDS", 0.5)
    server.faults["kubelet"] = list(faults)
    get("kubelet")
    assert ranges(server, "kubelet") == expected


@pytest.mark.parametrize(
    ("left", "expected"),
    [(None, ["bytes=50000-"]), (bytes(50000), ["bytes=50000-", None]), (content("kubelet"), [])],
    ids=["half", "spoiled", "whole"],
)
def test_the_next_run_uses_what_it_can(get, server, left, expected):
    server.faults["kubelet"] = ["cut", 503, 503, 503]
    with pytest.raises(KbsError, match="503 Service Unavailable"):
        get("kubelet")
    if left:
        kept()[0].write_bytes(left)
    get("kubelet")
    assert ranges(server, "kubelet")[4:] == expected


def test_a_slow_download_has_a_deadline(get, monkeypatch):
    monkeypatch.setattr(transfer, "FILE_SECONDS", 0)
    with pytest.raises(KbsError, match="run again to resume"):
        get("runc", pinned=True)


def test_one_stalled_file_holds_up_neither_the_others_nor_their_errors(get, server):
    server.faults.update({"kubectl": ["stall"], "runc.amd64": [404]})
    with pytest.raises(KbsError, match="check that this version exists"):
        get("kubectl", "runc")
    assert ranges(server, "runc.amd64") == [None]


def test_credentials_are_sent_but_never_shown(get, server):
    url = server.url.replace("//", "//me:hunter2@") + "/runc?token=hunter2"
    server.publish("/runc.sha256sum", "0" * 64)
    for fault in (401, "whole"):
        server.publish("/runc", "other")
        server.faults["runc"] = [fault]
        with pytest.raises(KbsError, match=f"{server.url}/runc:") as caught:
            get("runc", urls={"runc": url})
        assert "hunter2" not in str(caught.value)
    logins = {headers["Authorization"] for _, headers in server.requests}
    assert logins == {"Basic " + base64.b64encode(b"me:hunter2").decode()}


def test_proxy_variables(get, server, monkeypatch):
    server.publish("/runc", content("runc"))
    settings = {"urls": {"runc": "http://127.0.0.1:1/runc"}, "pinned": True}
    monkeypatch.setenv("HTTP_PROXY", "gopher://me:hunter2@127.0.0.1")
    with pytest.raises(KbsError, match="cannot use the proxy settings"):
        get("runc", **settings)
    monkeypatch.setenv("HTTP_PROXY", server.url)
    get("runc", **settings)
    assert server.requests[0][1]["Host"] == "127.0.0.1:1"


def test_proxy_settings_carry_the_checksum_and_the_file(get, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    assert get("runc", proxies={"HTTP_PROXY": server.url})["runc"].sha256 == sha256(content("runc"))


def test_tls_is_checked_against_ssl_cert_file(get, folder, tmp_path, monkeypatch):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=mirror"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, encoding = tmp_path / "mirror.pem", serialization.Encoding.PEM
    secret = key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    pem.write_bytes(certificate.public_bytes(encoding) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    mirror = UpstreamServer(folder, UNPINNED)
    mirror.socket = context.wrap_socket(mirror.socket, server_side=True)
    mirror.publish("/runc", content("runc"))
    settings = {"urls": {"runc": mirror.url.replace("http", "https") + "/runc"}, "pinned": True}
    monkeypatch.setattr(route, "trust", route.trust.__wrapped__)
    with mirror:
        with pytest.raises(KbsError, match="SSL_CERT_FILE"):
            get("runc", **settings)
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        get("runc", **settings)


def test_an_archives_paths_and_links_never_reach_the_disk(get, server, tmp_path):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        link, outside = tarfile.TarInfo("etcdctl"), tarfile.TarInfo("../../../../etcd")
        link.type, link.linkname, outside.size = tarfile.SYMTYPE, str(tmp_path / "source.toml"), SIZE
        archive.addfile(link)
        archive.addfile(outside, io.BytesIO(content("etcd")))

    def offer(data):
        server.publish("/odd.tgz", data)
        return {"urls": {"etcd": f"{server.url}/odd.tgz"}, "checksums": {"etcd": sha256(data)}}

    assert [get("etcd", **offer(buffer.getvalue()))["etcd"].path] == list(tmp_path.rglob("etcd"))
    for data, message in [
        (buffer.getvalue(), "does not hold etcdctl"),
        (buffer.getvalue()[:50000], "cannot be unpacked"),
        (b"no archive", "does not hold etcdctl"),
    ]:
        with pytest.raises(KbsError, match=message):
            get("etcdctl", **offer(data))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arch": "s390x"}, "not for s390x"),
        ({"urls": {"kubernetes": "http://127.0.0.1/{name}"}, "checksums": {"kubernetes": ("0" * 64,)}}, "separate"),
    ],
)
def test_bad_settings_are_named(get, settings, message):
    with pytest.raises(KbsError, match=message):
        get("kubelet", **settings)


def test_a_companion_needs_a_full_version(get, server):
    server.versions = replace(UNPINNED, etcd="3.6")
    with pytest.raises(KbsError, match="ETCD_VERSION"):
        get("etcd")


def test_a_second_kbs_waits_and_takes_over_after_ctrl_c(get, server, other_process):
    def interrupt(event):
        if not isinstance(event, Transfer):
            other_process.send_signal(signal.SIGINT)

    get("kubelet", events=interrupt)
    assert other_process.wait(60) == -signal.SIGINT
    assert ranges(server, "kubelet") == [None, f"bytes={SIZE // 2}-"]


def test_a_download_resumes_from_the_last_byte_that_a_killed_process_received(get, server, other_process):
    other_process.kill()
    get("kubelet")
    assert ranges(server, "kubelet") == [None, f"bytes={SIZE // 2}-"]


def test_the_server_runs_as_a_program(folder, tmp_path):
    command = [sys.executable, "-m", "tests.upstream_server", folder, tmp_path / "source.toml", "--corrupt", "kubectl"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().startswith(b"http://127.0.0.1:")
            arguments = (defaults(None), "amd64", load_source(str(tmp_path / "source.toml")), lambda event: None)
            assert download(["etcd"], *arguments)["etcd"].path.read_bytes() == content("etcd")
            with pytest.raises(KbsError, match="kubectl has the wrong checksum"):
                download(["kubectl"], *arguments)
        finally:
            process.terminate()
    assert process.returncode == 0
