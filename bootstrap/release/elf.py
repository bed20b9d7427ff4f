"""What a binary requires of a host: its CPU architecture, glibc version and shared libraries."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count, takewhile
from typing import Any

lazy from elftools.common.exceptions import ELFError
lazy from elftools.common.utils import parse_cstring_from_stream, struct_parse
lazy from elftools.elf.constants import VER_FLAGS
lazy from elftools.elf.elffile import ELFFile

from bootstrap.errors import KbsError
from bootstrap.release.blobs import Blob, reading

ARCHITECTURE_NAMES = frozendict(EM_X86_64="amd64", EM_AARCH64="arm64", EM_S390="s390x")
# Named for a feature of the loader, and not for the release that brought it.
FEATURES = frozendict(GLIBC_ABI_DT_RELR="GLIBC_2.36")


@dataclass(frozen=True)
class Needs:
    """All empty for a static binary."""

    glibc: tuple[int, ...] | None = None
    """The oldest that can load it."""
    libraries: tuple[str, ...] = ()


def architecture(blob: Blob) -> str | None:
    """None if the file is not ELF."""
    return _inspect_binary(blob)[0]


def needs(blob: Blob) -> Needs:
    return _inspect_binary(blob)[1]


@cache  # Preflight asks once for each host.
def _inspect_binary(blob: Blob) -> tuple[str | None, Needs]:
    with reading(blob.path), blob.path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return None, Needs()
        try:
            elf = ELFFile(file)
            return _get_architecture_name(elf["e_machine"]), _read_needs(elf)
        except (ELFError, LookupError, OverflowError, ValueError) as error:
            raise KbsError("is a damaged or truncated program", where=blob.path, fix="copy it again") from error


def _get_architecture_name(machine: str | int) -> str:
    if isinstance(machine, int):
        return f"ELF machine {machine}"
    return ARCHITECTURE_NAMES.get(machine, machine.removeprefix("EM_").lower())


def _read_needs(elf: ELFFile) -> Needs:
    """Reads segments only, as the loader does. ELFFile's own readers go through sections, which a binary may lack."""
    segments = [
        struct_parse(elf.structs.Elf_Phdr, elf.stream, elf["e_phoff"] + index * elf["e_phentsize"])
        for index in range(elf["e_phnum"])
    ]
    if any(segment.p_filesz and segment.p_offset + segment.p_filesz > elf.stream_len for segment in segments):
        raise ELFError("a segment extends past the end of the file")
    tags = [*_read_dynamic_tags(elf, segment.p_offset) for segment in segments if segment.p_type == "PT_DYNAMIC"]
    values = {tag.d_tag: tag.d_val for tag in tags}

    def get_table_offset(tag_name: str) -> int:
        for segment in segments:
            if segment.p_type == "PT_LOAD" and 0 <= values[tag_name] - segment.p_vaddr < segment.p_filesz:
                return int(segment.p_offset + values[tag_name] - segment.p_vaddr)
        raise ELFError(f"{tag_name} is in no segment")

    def read_string(index: int) -> str:
        string = parse_cstring_from_stream(elf.stream, get_table_offset("DT_STRTAB") + index)
        return (string or b"").decode(errors="replace")

    versions = []
    for entry in _read_version_entries(elf, get_table_offset("DT_VERNEED")) if "DT_VERNEED" in values else ():
        name = read_string(entry.vna_name)
        match = re.fullmatch(r"GLIBC_(\d+(?:\.\d+)+)", FEATURES.get(name, name))
        if match and not entry.vna_flags & VER_FLAGS.VER_FLG_WEAK:
            versions.append(tuple(map(int, match[1].split("."))))
    return Needs(max(versions, default=None), tuple(read_string(tag.d_val) for tag in tags if tag.d_tag == "DT_NEEDED"))


def _read_dynamic_tags(elf: ELFFile, start: int) -> Iterator[Any]:
    structure = elf.structs.Elf_Dyn
    tags = (struct_parse(structure, elf.stream, offset) for offset in count(start, structure.sizeof()))
    return takewhile(lambda tag: tag.d_tag != "DT_NULL", tags)


def _read_version_entries(elf: ELFFile, library_offset: int) -> Iterator[Any]:
    while True:
        library = struct_parse(elf.structs.Elf_Verneed, elf.stream, library_offset)
        entry_offset = library_offset + library.vn_aux
        for _ in range(library.vn_cnt):
            yield (entry := struct_parse(elf.structs.Elf_Vernaux, elf.stream, entry_offset))
            entry_offset += entry.vna_next
        if not library.vn_next:
            return
        library_offset += library.vn_next
