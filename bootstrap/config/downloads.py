"""The settings that each downloaded component has: their names, and the checksums in them."""

import re

from bootstrap.config.hosts import split_list
from bootstrap.errors import KbsError

COMPONENTS = ("kubernetes", "etcd", "containerd", "runc", "cni", "flannel")
SHA256 = "[0-9a-fA-F]{64}"


def setting(component: str, suffix: str) -> str:
    return f"{'K8S' if component == 'kubernetes' else component.upper()}_{suffix}"


def sha256_in(text: str) -> str | None:
    found = re.fullmatch(f"(?:sha256:)?({SHA256})", text.strip())
    return found[1].lower() if found else None


def parse_checksums(text: str) -> tuple[str, ...]:
    """Several are allowed, since a cluster may mix architectures."""
    found = [sha256_in(word) for word in split_list(text)]
    if not all(found):
        raise KbsError("is not a sha256 checksum", fix="give the 64 hexadecimal digits that sha256sum prints")
    return tuple(filter(None, found))
