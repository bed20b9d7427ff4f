"""Which changes and combinations of versions Kubernetes, etcd and containerd support."""

from collections.abc import Iterator, Mapping

from bootstrap.errors import KbsError, raise_all
from bootstrap.release.versions import CONTAINERD_PATCHES, ETCD_PATCHES, Versions, numbers

# For each etcd minor version, the oldest release that its upgrade guide accepts on the running members.
MIN_ETCD_BEFORE: Mapping[tuple[int, ...], tuple[int, ...]] = frozendict({(3, 6): (3, 5, 32), (3, 7): (3, 6, 11)})
# containerd's RELEASES.md supports the next minor version, and these: across a major version, and from LTS to LTS.
CONTAINERD_DIRECT_UPGRADES = frozenset({((1, 7), (2, 0)), ((1, 7), (2, 3))})
# From the same file's Kubernetes support matrix.
MIN_CONTAINERD_FROM_KUBERNETES = frozendict({(1, 36): (2, 2)})
# REGISTRY_AUTH_FILE is written to `registry.configs`, whose removal is announced for this version.
CONTAINERD_WITHOUT_REGISTRY_AUTH = (2, 7)


def same_minors(old: Versions, new: Versions) -> bool:
    """Only then can the old binaries still read what the new ones have stored."""
    return all(numbers(a)[:2] == numbers(b)[:2] for a, b in ((old.kubernetes, new.kubernetes), (old.etcd, new.etcd)))


def check_upgrade(old: Versions, new: Versions) -> None:
    errors = [
        *_step("Kubernetes", "K8S_VERSION", old.kubernetes, new.kubernetes),
        *_step("etcd", "ETCD_VERSION", old.etcd, new.etcd),
    ]
    minimum = MIN_ETCD_BEFORE.get(numbers(new.etcd)[:2], ())
    if numbers(old.etcd)[:2] == minimum[:2] and numbers(old.etcd) < minimum:
        what = f"etcd {old.etcd} cannot go straight to {new.etcd}, which requires {_format_version(minimum)} or later"
        patch = ETCD_PATCHES[minimum[:2]]
        fix = f"first run kbs upgrade with ETCD_VERSION={patch}, or with that etcd in BINARIES_DIR or BUNDLE"
        errors.append(KbsError(what, fix=fix))
    raise_all(errors)


def is_containerd_change_supported(old: str, new: str) -> bool:
    """Whether containerd `new` supports the running shims of containerd `old`."""
    old_minor, new_minor = numbers(old)[:2], numbers(new)[:2]
    next_minor = (old_minor[0], old_minor[1] + 1)
    return new_minor in (old_minor, next_minor) or (old_minor, new_minor) in CONTAINERD_DIRECT_UPGRADES


def get_next_containerd_version(running: str, target: str) -> str:
    """`target`, or else the newest version below it that containerd `running` can be upgraded to directly."""
    candidates = [target, *(patch for patch in reversed(CONTAINERD_PATCHES) if numbers(patch) < numbers(target))]
    return next((version for version in candidates if is_containerd_change_supported(running, version)), target)


def get_containerd_warnings(running: Versions | None, new: Versions) -> Iterator[str]:
    if running and not is_containerd_change_supported(running.containerd, new.containerd):
        yield (
            f"containerd {new.containerd} does not support the running containers of {running.containerd}, "
            "so the pods that a drain leaves on a host will be restarted"
        )
    for kubernetes, minimum in MIN_CONTAINERD_FROM_KUBERNETES.items():
        if numbers(new.kubernetes) >= kubernetes and numbers(new.containerd) < minimum:
            yield (
                f"containerd {new.containerd} is not tested upstream with Kubernetes {new.kubernetes}; "
                f"use {_format_version(minimum)} or later"
            )


def check_registry_auth(containerd: str) -> None:
    if numbers(containerd) >= CONTAINERD_WITHOUT_REGISTRY_AUTH:
        limit = _format_version(CONTAINERD_WITHOUT_REGISTRY_AUTH)
        raise KbsError(
            f"is not supported with containerd {containerd}: {limit} is due to remove the setting for its credentials",
            where="REGISTRY_AUTH_FILE",
            fix=f"unset it and give pods imagePullSecrets, or use a containerd older than {limit}",
        )


def _format_version(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def check_restore(saved: Versions, new: Versions) -> None:
    """etcd's own version matters less: a snapshot is restored as a new cluster."""
    raise_all(list(_step("the backup's Kubernetes", "K8S_VERSION", saved.kubernetes, new.kubernetes, saved=True)))


def _step(product: str, setting: str, old: str, new: str, saved: bool = False) -> Iterator[KbsError]:
    major, minor = numbers(old)[:2]
    if numbers(new)[:2] < (major, minor):
        way_back = "" if saved else "; only kbs restore, with an older backup, goes back"
        yield KbsError(f"{product} {old} cannot go back to {new}", fix=f"set {setting} to {old} or later{way_back}")
    elif numbers(new)[:2] > (major, minor + 1):
        what = f"{product} {old} cannot go to {new}, as no minor version may be skipped"
        yield KbsError(what, fix=f"first go to {major}.{minor + 1}, with {setting}")
