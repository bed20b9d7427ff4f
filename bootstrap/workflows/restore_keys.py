"""Chooses the keys of a restored cluster among those of CERT_DIR, the masters and the backup."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from bootstrap.cluster import layout
from bootstrap.cluster.backup_file import Backup
from bootstrap.cluster.record import Owner
from bootstrap.errors import KbsError
from bootstrap.pki import store
from bootstrap.pki.key_order import KeyCopy, KeyLocation, select_newest
from bootstrap.pki.vault import ROOTS, ROTATION, STEPS, SUCCESSORS, Vault

_API_CERTIFICATE = f"{layout.CERTS}/kube-apiserver.crt"
HOST_FILES = (layout.ROOTS, _API_CERTIFICATE)
"""What `collect_keys` needs from each master."""
_ROTATION_FILES = (ROTATION, *SUCCESSORS.values())


def collect_keys(
    stored: Vault, backup: Backup, host_files: Sequence[Mapping[str, str]], owners: Sequence[Owner]
) -> list[KeyCopy]:
    """Returns each complete copy of the keys. Refuses unless all are of one cluster."""
    found: list[tuple[KeyLocation, Vault]] = []
    for files in host_files:
        if roots := Vault.loads(files.get(layout.ROOTS, "")):
            certificate = {"kube-apiserver.crt": files.get(_API_CERTIFICATE, "").encode()}
            found.append((KeyLocation.HOSTS, Vault({**roots.files, **certificate})))
    if backup.roots:
        identities = {*(owner.roots.get("encryption.key") for owner in owners), *(_get_identity(v) for _, v in found)}
        if identities - {_get_identity(backup.roots)}:
            fix = "name a backup of this cluster; to replace this cluster, run kbs down and use an empty CERT_DIR"
            what = "is a backup of another cluster than the one on these hosts; nothing was changed"
            raise KbsError(what, where=backup.path, fix=fix)
        found.append((KeyLocation.BACKUP, backup.roots))
    if stored.files.keys() >= set(ROOTS):
        is_foreign = any(_get_identity(vault) != _get_identity(stored) for _, vault in found)
        found.insert(0, (KeyLocation.CERT_DIR, stored))
    else:
        is_foreign = bool(found) and not any(
            stored.root_checksums.items() <= v.root_checksums.items() for _, v in found
        )
    if is_foreign:
        what = (
            f"holds the keys of another cluster than the {'backup' if backup.roots else 'hosts'}; nothing was changed"
        )
        raise KbsError(what, where="CERT_DIR", fix="set CERT_DIR to this cluster's directory, or to an empty one")
    if not found:
        what = "is a bare snapshot, and neither CERT_DIR nor a master has the keys"
        raise KbsError(what, where=backup.path, fix="restore a file that kbs backup made")
    # A host's mark may show that a rotation went further than the copy that has its keys.
    for location, vault in list(found):
        advanced = [vault.at_step(step) for step in STEPS[STEPS.index(vault.step) + 1 :]] if vault.step else []
        found += [(location, each) for each in advanced if any(o.roots == each.root_checksums for o in owners)]
    return [
        KeyCopy(
            location,
            vault,
            saved_at=backup.made if location is KeyLocation.BACKUP else None,
            is_deployed=any(vault.owns(owner.roots) for owner in owners),
        )
        for location, vault in found
    ]


def choose_keys(copies: Sequence[KeyCopy], preferred: KeyLocation | None) -> KeyCopy:
    """Returns the newest of `copies`. `preferred` decides only where their order cannot be proven."""
    if newest := select_newest(copies):
        return newest
    candidates = [c for c in copies if all(o.state == c.state or select_newest([o, c]) is not o for o in copies)]
    if chosen := next((copy for copy in candidates if copy.location is preferred), None):
        return chosen
    authorities = {copy.location: copy.vault.signers["ca"].certificate for copy in candidates}
    raise KbsError(
        "these copies of the cluster's keys have different CAs, and nothing proves which is newer; nothing was changed",
        details=[
            f"{location}: {ca.subject.rfc4514_string()}, serial {ca.serial_number:X}"
            for location, ca in authorities.items()
        ],
        fix=f"name the copy from after the last rotation with {' or '.join(f'--keys={each}' for each in authorities)}",
    )


def merge_keys(stored: Vault, chosen: KeyCopy) -> Vault:
    """Returns CERT_DIR's content with the root keys of `chosen`."""
    if chosen.vault is stored:
        return stored
    is_partial = stored.root_checksums.items() <= chosen.vault.root_checksums.items() and not stored.step
    kept = {name: content for name, content in stored.files.items() if is_partial or name not in _ROTATION_FILES}
    return Vault({**kept, **chosen.vault.roots.files})


def archive_replaced_keys(cert_dir: Path, stored: Vault, copies: Sequence[KeyCopy], vault: Vault) -> list[Path]:
    """Saves each key of CERT_DIR or of a master that `vault` lacks. Returns the directories that it created."""
    saved, directories = _get_private_keys(vault), list[Path]()
    for source in (stored, *(copy.vault for copy in copies if copy.location is KeyLocation.HOSTS)):
        if not _get_private_keys(source) <= saved:
            name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}-replaced-keys"
            (cert_dir / "backups").mkdir(mode=0o700, parents=True, exist_ok=True)
            store.save(directory := cert_dir / "backups" / name, Vault(_get_root_files(source)), Vault({}))
            saved |= _get_private_keys(source)
            directories.append(directory)
    return directories


def _get_identity(vault: Vault) -> str:
    """A CA rotation keeps the encryption key."""
    return vault.root_checksums["encryption.key"]


def _get_root_files(vault: Vault) -> dict[str, bytes]:
    return {name: content for name, content in vault.files.items() if name in (*ROOTS, *_ROTATION_FILES)}


def _get_private_keys(vault: Vault) -> set[bytes]:
    return {b"".join(content.split()) for name, content in _get_root_files(vault).items() if name.endswith(".key")}
