import struct
import sys
from pathlib import Path

import pytest

from bootstrap.errors import KbsError
from bootstrap.release.blobs import Blob
from bootstrap.release.elf import needs

BASE, DYNAMIC, NEEDS, STRINGS, SIZE = 0x400000, 256, 512, 768, 1024


def program(libraries, order="<", wide=True):
    """`libraries` lists the versions asked of each; one that starts with ? is weak."""
    image = bytearray(b"\x7fELF" + bytes([1 + wide, 1 + (order == ">")])).ljust(SIZE, b"\0")

    def put(layout, offset, *values):
        struct.pack_into(order + layout, image, offset, *values)

    put(*(("Q14xHH", 32) if wide else ("I10xHH", 28)), 64, 56, 2 if libraries else 1)
    put("I4xQQ8xQ" if wide else "III4xI", 64, 1, 0, BASE, SIZE)
    put("I4xQQ8xQ" if wide else "III4xI", 120, 2, DYNAMIC, BASE + DYNAMIC, 128)
    put("6Q" if wide else "6I", DYNAMIC, 5, BASE + STRINGS, 0x6FFFFFFE, BASE + NEEDS, 0x6FFFFFFF, len(libraries))
    at, text = NEEDS, 0
    for versions in libraries:
        put("HHIII", at, 1, len(versions), 0, 16, 16 + 16 * len(versions))
        for version in versions:
            put("IHHII", at := at + 16, 0, 2 * version.startswith("?"), 0, text, 16)
            put("32s", STRINGS + text, version.lstrip("?").encode())
            text += 32
        at += 16
    return bytes(image)


def needs_of(tmp_path, content):
    (tmp_path / "etcd").write_bytes(content)
    return needs(Blob("etcd", tmp_path / "etcd", "", len(content)))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (program([["GLIBC_2.9"], ["GLIBC_2.2.5", "GLIBC_2.34", "GLIBC_PRIVATE"], ["GLIBCXX_3.4"]]), (2, 34)),
        (program([["GLIBC_2.3.2"]], ">", wide=False), (2, 3, 2)),
        (program([["GLIBC_2.17", "?GLIBC_2.39"]]), (2, 17)),
        (program([["GLIBC_2.34", "GLIBC_ABI_DT_RELR"]]), (2, 36)),
        (program([]), None),
        (b"#!/bin/sh\necho GLIBC_2.34 is only a word here\n", None),
        (b"", None),
    ],
    ids=["highest", "32-bit big-endian", "weak", "feature", "static", "script", "empty"],
)
def test_needed_glibc(tmp_path, content, expected):
    assert needs_of(tmp_path, content).glibc == expected


@pytest.mark.parametrize("size", [4, 100, NEEDS, SIZE - 1])
def test_a_truncated_program_is_named(tmp_path, size):
    with pytest.raises(KbsError, match="etcd: is a damaged or truncated program"):
        needs_of(tmp_path, program([["GLIBC_2.34"]])[:size])


@pytest.mark.skipif(sys.platform != "linux", reason="needs an ELF binary")
def test_a_real_binary_without_sections_has_the_same_needs(tmp_path):
    content = bytearray(Path("/bin/sh").read_bytes())
    expected = needs(Blob("sh", Path("/bin/sh"), "", len(content)))
    content[40:48], content[60:64] = bytes(8), bytes(4)  # e_shoff; e_shnum and e_shstrndx
    assert "libc.so.6" in expected.libraries and expected.glibc
    assert needs_of(tmp_path, content) == expected
