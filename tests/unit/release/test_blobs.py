import gzip
import hashlib
import os
from compression import zstd
from concurrent.futures import ThreadPoolExecutor

import pytest

from bootstrap.errors import KbsError
from bootstrap.release import cache
from bootstrap.release.blobs import describe, discard_packed, packed
from bootstrap.release.cache import cache_dir

CONTENT = b"kubelet" * 400_000


@pytest.fixture
def blob(tmp_path):
    (tmp_path / "kubelet").write_bytes(CONTENT)
    return describe({"kubelet": tmp_path / "kubelet"})["kubelet"]


def again(blob):
    return describe({blob.name: blob.path})[blob.name]


def test_an_unchanged_file_is_hashed_once(blob, monkeypatch):
    assert (blob.sha256, blob.size) == (hashlib.sha256(CONTENT).hexdigest(), len(CONTENT))
    monkeypatch.delattr(hashlib, "file_digest")
    assert again(blob) == blob


def test_an_edit_shows_though_size_and_mtime_are_kept(blob):
    before = blob.path.stat()
    blob.path.write_bytes(CONTENT.upper())
    os.utime(blob.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert again(blob).sha256 == hashlib.sha256(CONTENT.upper()).hexdigest()


@pytest.mark.parametrize("damage", [lambda memo: b"", lambda memo: b"\xff" * 99, lambda memo: b"0" * 64 + memo[64:]])
def test_a_damaged_memo_is_a_miss(blob, damage):
    (memo,) = (cache_dir() / "hashes").iterdir()
    memo.write_bytes(damage(memo.read_bytes()))
    assert again(blob) == blob


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(KbsError, match="gone: cannot be read"):
        describe({"gone": tmp_path / "gone"})


@pytest.mark.parametrize(("codec", "opener"), [("zstd", zstd.open), ("gzip", gzip.open)])
def test_many_threads_share_one_packed_copy(blob, codec, opener):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: packed(blob, codec).stat().st_ino, range(8)))) == 1
    with opener(packed(blob, codec), "rb") as copy:
        assert copy.read() == CONTENT


def test_a_discarded_copy_is_made_again(blob):
    good = packed(blob, "gzip").read_bytes()
    packed(blob, "gzip").write_bytes(b"torn")
    discard_packed(blob)
    assert packed(blob, "gzip").read_bytes() == good


def test_a_changed_source_is_not_packed(blob):
    blob.path.write_bytes(b"other")
    with pytest.raises(KbsError, match="changed while kbs was running"):
        packed(blob, "zstd")
    assert not list((cache_dir() / "packed").glob("*.zstd"))


@pytest.mark.parametrize("used_since", [False, True])
def test_only_unused_copies_expire(blob, used_since):
    old = packed(blob, "gzip")
    os.utime(old, (0, 0))
    if used_since:
        packed(blob, "gzip")
    packed(blob, "zstd")
    assert old.exists() == used_since


def test_an_unwritable_cache_names_the_variable(blob, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(blob.path))
    assert again(blob) == blob
    with pytest.raises(KbsError, match="XDG_CACHE_HOME"):
        packed(blob, "zstd")
    monkeypatch.setenv("XDG_CACHE_HOME", str(blob.path.with_name("other-cache")))
    assert zstd.decompress(packed(blob, "zstd").read_bytes()) == CONTENT


def test_waiting_for_a_lock_has_a_deadline(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "LOCK_SECONDS", 0.02)
    with cache.locked(tmp_path / "a"), pytest.raises(KbsError, match="another kbs"), cache.locked(tmp_path / "a"):
        pass
