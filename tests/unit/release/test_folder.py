import pytest

from bootstrap.errors import KbsError
from bootstrap.release.elf import architecture
from bootstrap.release.folder import binaries_in, images_in


def test_all_missing_binaries_are_named_at_once(tmp_path):
    (tmp_path / "etcd").touch()
    (tmp_path / "runc").mkdir()
    with pytest.raises(KbsError, match=r"(?s)lacks flanneld, runc.*NETWORK_PLUGIN=routes"):
        binaries_in(tmp_path, ["runc", "etcd", "flanneld"])


def test_a_missing_folder_names_the_setting(tmp_path):
    with pytest.raises(KbsError, match="BINARIES_DIR is not a folder"):
        binaries_in(tmp_path / "typo", ["etcd"])


def test_images_are_optional_and_sorted(tmp_path):
    assert images_in(tmp_path) == ()
    (tmp_path / "images").mkdir()
    for name in ("pause.tar", "coredns.tar", "._pause.tar", "notes.txt"):
        (tmp_path / "images" / name).touch()
    assert [blob.name for blob in images_in(tmp_path)] == ["coredns.tar", "pause.tar"]


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (b"\x7fELF\2\1".ljust(18, b"\0") + b"\x3e\0" + bytes(44), "amd64"),
        (b"\x7fELF\2\1".ljust(18, b"\0") + b"\xb7\0" + bytes(44), "arm64"),
        (b"\x7fELF\2\2".ljust(18, b"\0") + b"\0\x16" + bytes(44), "s390x"),
        (b"\x7fELF\2\1".ljust(18, b"\0") + b"\0\x70" + bytes(44), "ELF machine 28672"),
        (b"", None),
        (b"#!/bin/sh\necho a wrapper script\n", None),
    ],
    ids=["amd64", "arm64", "big-endian", "unknown", "empty", "script"],
)
def test_architecture(tmp_path, header, expected):
    (tmp_path / "etcd").write_bytes(header)
    assert architecture(binaries_in(tmp_path, ["etcd"])["etcd"]) == expected
