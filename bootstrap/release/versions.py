"""Which versions kbs supports, and which go together."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from bootstrap.errors import KbsError, raise_all


@dataclass(frozen=True)
class Versions:
    """Each without a leading `v`."""

    kubernetes: str
    etcd: str
    containerd: str
    runc: str
    cni: str
    flannel: str


@dataclass(frozen=True)
class Images:
    pause: str
    dns: str
    ui: str


def _images(pause: str, coredns: str) -> Images:
    return Images(
        pause=f"registry.k8s.io/pause:{pause}",
        dns=f"registry.k8s.io/coredns/coredns:v{coredns}",
        ui="ghcr.io/headlamp-k8s/headlamp:v0.45.0",
    )


DEFAULT_MINOR = "1.34"
MINORS = {
    "1.33": (Versions("1.33.13", "3.5.33", "2.1.9", "1.3.6", "1.9.1", "0.28.9"), _images("3.10", "1.12.0")),
    "1.34": (Versions("1.34.11", "3.6.14", "2.3.4", "1.4.3", "1.9.1", "0.28.9"), _images("3.10.1", "1.12.1")),
    "1.35": (Versions("1.35.8", "3.6.14", "2.3.4", "1.4.3", "1.9.1", "0.28.9"), _images("3.10.1", "1.13.1")),
    "1.36": (Versions("1.36.4", "3.6.14", "2.3.4", "1.4.3", "1.9.1", "0.28.9"), _images("3.10.2", "1.14.2")),
    "1.37": (Versions("1.37.0", "3.7.1", "2.3.4", "1.5.1", "1.9.1", "0.28.9"), _images("3.10.2", "1.14.6")),
}
# The newest known patch of each minor version, for an upgrade that has to stop at it.
ETCD_PATCHES: Mapping[tuple[int, ...], str] = frozendict({(3, 5): "3.5.33", (3, 6): "3.6.14"})
CONTAINERD_PATCHES = ("2.0.11", "2.1.9", "2.2.7", "2.3.4")
# The first and the last supported version, compared on as many numbers as each has.
SUPPORTED = {"Kubernetes": (min(MINORS), max(MINORS)), "etcd": ("3.5", "3.7"), "containerd": ("1.7", "2")}


def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers of a version, as in `v1.34.3` or `1.7.24~ds1`."""
    found = re.fullmatch(r"v?([0-9]+(?:\.[0-9]+)*)(?:[-+~][\w.+~-]+)?", version.strip())
    if not found:
        raise KbsError(f"{version!r} is not a version", fix="write it as numbers with dots, such as 1.34.3")
    return tuple(map(int, found[1].split(".")))


def defaults(kubernetes: str | None) -> Versions:
    """The versions that go with a Kubernetes version. A bare minor means its newest known patch."""
    wanted = kubernetes or DEFAULT_MINOR
    row, _ = _row(wanted)
    return row if len(numbers(wanted)) == 2 else replace(row, kubernetes=wanted.strip().removeprefix("v"))


def default_images(kubernetes: str) -> Images:
    return _row(kubernetes)[1]


def check_supported(kubernetes: str, etcd: str, containerd: str) -> None:
    raise_all(_refusal("Kubernetes", kubernetes) + _refusal("etcd", etcd) + _refusal("containerd", containerd))


def _row(kubernetes: str) -> tuple[Versions, Images]:
    raise_all(_refusal("Kubernetes", kubernetes))
    major, minor = numbers(kubernetes)[:2]
    return MINORS[f"{major}.{minor}"]


def _refusal(product: str, version: str) -> list[KbsError]:
    first, last = SUPPORTED[product]
    found, ceiling = numbers(version), numbers(last)
    if numbers(first) <= found and found[: len(ceiling)] <= ceiling:
        return []
    return [KbsError(f"{product} {version} is not supported", fix=f"use {product} {first} to {last}.x")]
