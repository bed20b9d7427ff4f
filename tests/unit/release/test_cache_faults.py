"""A damaged cache file is a cache miss, and a failed write leaves no partial file."""

import gzip
import os
import random
import resource
from compression import zstd
from contextlib import contextmanager
from pathlib import Path

import pytest

from bootstrap import atomic
from bootstrap.errors import KbsError
from bootstrap.release import blobs
from bootstrap.release.bundle import open_bundle, write_bundle
from bootstrap.release.cache import cache_dir
from bootstrap.release.contents import Contents
from bootstrap.release.download import download
from bootstrap.release.pull import pull
from bootstrap.release.registries import RegistryAccess
from bootstrap.release.sources import load_source
from bootstrap.release.versions import defaults
from tests.registry_server import PROGRAM, RegistryServer
from tests.upstream_server import UpstreamServer

pytestmark = pytest.mark.allow_hosts(["127.0.0.1"])

CONTENTS = {"runc": random.Random(1).randbytes(50_000), "etcd": b"etcd", "etcdctl": random.Random(2).randbytes(60_000)}
DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "extended": lambda content: content + b"\xff" * 10,
}


def ignore_event(event):
    return None


@contextmanager
def limit_file_size(byte_count):
    """Writes past `byte_count` fail as they do on a full disk, after a partial write."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def list_cache_files():
    return [path for path in cache_dir().rglob("*") if path.is_file() and path.suffix != ".lock"]


@pytest.fixture
def binaries(tmp_path):
    (directory := tmp_path / "binaries").mkdir()
    for name, content in CONTENTS.items():
        (directory / name).write_bytes(content)
    return blobs.describe({name: directory / name for name in CONTENTS})


@pytest.fixture
def download_binaries(binaries, tmp_path):
    with UpstreamServer(binaries["runc"].path.parent, defaults(None)) as server:
        source = load_source(str(server.write_source(tmp_path / "source.toml", pinned=True)))

        def run():
            # One at a time, so that no thread is still writing after a failure.
            found = {**download([name], server.versions, "amd64", source, ignore_event) for name in CONTENTS}
            assert {name: blob.path.read_bytes() for name, blob in found.items()} == CONTENTS

        yield run


@pytest.fixture
def compress_binaries(binaries):
    def run():
        for codec, decompress in (("zstd", zstd.decompress), ("gzip", gzip.decompress)):
            assert decompress(blobs.packed(binaries["runc"], codec).read_bytes()) == CONTENTS["runc"]

    return run


@pytest.fixture
def unpack_bundle(binaries, tmp_path):
    write_bundle(tmp_path / "bundle", Contents(None, None, {"amd64": binaries}, {}), ignore_event)

    def run():
        found = open_bundle(tmp_path / "bundle", ignore_event).binaries["amd64"]
        assert {name: blob.path.read_bytes() for name, blob in found.items()} == CONTENTS

    return run


@pytest.fixture
def pull_image():
    if not PROGRAM.exists() and not os.environ.get("CI"):
        pytest.skip("needs docker-registry")
    with RegistryServer() as registry:
        layer = gzip.compress(CONTENTS["runc"])
        registry.push_image("app", "1", b'{"os": "linux", "architecture": "amd64"}', [layer])

        def run():
            archive = pull(f"{registry.host}/app:1", "amd64", RegistryAccess(insecure=(registry.host,)), ignore_event)
            assert layer in archive.path.read_bytes()

        yield run


@pytest.fixture(params=["download_binaries", "compress_binaries", "unpack_bundle", "pull_image"])
def use_cache(request):
    """Runs an operation that fills the cache, and asserts that its result is correct."""
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_each_damaged_file_is_a_cache_miss(use_cache, damage):
    use_cache()
    paths = list_cache_files()
    assert paths
    for path in paths:
        path.write_bytes(damage(path.read_bytes()))
        use_cache()


@pytest.mark.parametrize("byte_count", [0, 20_000, 49_000])
def test_a_failed_write_leaves_no_partial_file_and_the_next_run_succeeds(use_cache, byte_count):
    with pytest.raises(KbsError, match="XDG_CACHE_HOME"), limit_file_size(byte_count):
        use_cache()
    assert [path for path in list_cache_files() if path.stat().st_size == byte_count or path.name[0] == "."] == []
    use_cache()


def test_a_warm_cache_and_local_binaries_need_no_disk_space(binaries, compress_binaries, download_binaries):
    compress_binaries()
    download_binaries()
    for memo in cache_dir().glob("hashes/*"):
        memo.unlink()
    with limit_file_size(0):
        compress_binaries()
        download_binaries()
        assert blobs.describe({name: blob.path for name, blob in binaries.items()}) == binaries


def test_a_failed_bundle_write_keeps_the_previous_bundle(binaries, unpack_bundle, tmp_path):
    before = sorted(tmp_path.iterdir())
    with pytest.raises(KbsError) as caught, limit_file_size(20_000):
        write_bundle(tmp_path / "bundle", Contents(None, None, {"arm64": binaries}, {}), ignore_event)
    assert caught.value.where == str(tmp_path / "bundle")
    assert sorted(tmp_path.iterdir()) == before
    unpack_bundle()


def test_a_killed_process_leaves_no_temporary_file_after_the_next_run(binaries, compress_binaries):
    copy = blobs.packed(binaries["runc"], "zstd")
    with atomic.replacing(copy) as file:
        temporary_file = Path(file.name)
    copy.rename(temporary_file)
    compress_binaries()
    assert not temporary_file.exists()


def test_a_file_is_synced_before_its_checksum_is_cached(tmp_path, monkeypatch):
    (path := tmp_path / "kubelet").write_bytes(b"kubelet")
    syncs = []
    monkeypatch.setattr(os, "fsync", lambda file: syncs.append((file.name, list_cache_files())))
    blobs.sha256_of(path)
    assert syncs == [(str(path), [])]
    assert len(list_cache_files()) == 1


def test_a_rejected_upload_invalidates_the_cached_checksum(binaries):
    memo_count = len(list_cache_files())
    blobs.discard_packed(binaries["runc"])
    assert len(list_cache_files()) == memo_count - 1
