"""Refuses data that is another cluster's, that does not fit the settings, or whose cluster still runs elsewhere."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from ipaddress import ip_network

from bootstrap.cluster.api_address import check_api_address
from bootstrap.cluster.api_listener import is_api_listening
from bootstrap.cluster.backup_file import Backup
from bootstrap.cluster.etcd_copies import DataCopy
from bootstrap.cluster.published_cas import AUTHENTICATION_FILES
from bootstrap.cluster.snapshot import SnapshotContent, decrypt_secret
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError, abridged, raise_all
from bootstrap.pki import certificates
from bootstrap.pki.vault import Vault
from bootstrap.release import skew
from bootstrap.release.versions import Versions, numbers
from bootstrap.workflows import binding
from bootstrap.workflows.survey import Survey

MAX_QUOTA_FRACTION = 0.9
"""Above this, the writes of the first minutes could raise the NOSPACE alarm."""


def check_origin(
    backup: Backup,
    content: SnapshotContent,
    vaults: Sequence[Vault],
    copies: Sequence[DataCopy],
    node_names: Collection[str],
) -> None:
    """Refuses the data of another cluster.

    `vaults` are the known generations of this cluster's keys. `copies` are its data on the masters, searched for
    `content.cluster_uid`, and `node_names` its members.
    """
    fix = "name a backup or snapshot of this cluster"
    if content.cluster_uid is None:
        raise KbsError("has no Kubernetes objects; nothing was changed", where=backup.path, fix=fix)
    encryption_key, secrets = vaults[0].files["encryption.key"], content.secrets.values()
    has_other_uid = bool(copies) and not any(copy.has_cluster_uid for copy in copies)
    has_other_nodes = content.node_names.isdisjoint(node_names)
    if secrets and all(decrypt_secret(secret, encryption_key) is None for secret in secrets):
        reason = "this cluster's encryption key does not decrypt its Secrets"
    elif backup.roots or secrets or _has_known_cas(content, vaults):
        # kbs 0.1 could give two clusters the same keys. A cluster recreated on the same hosts has a new UID too.
        if not (has_other_uid and has_other_nodes):
            return
        nodes = ", ".join(abridged(sorted(content.node_names)))
        reason = f"it has the same keys, but another kube-system UID and other nodes ({nodes})"
        fix += "; to replace this cluster with a backup of that one, run kbs down first"
    elif has_other_uid or (has_other_nodes and not copies):
        reason = "neither its CAs nor its kube-system UID are this cluster's"
    else:
        return
    raise KbsError(f"is of another cluster: {reason}; nothing was changed", where=backup.path, fix=fix)


def check_network(backup: Backup, content: SnapshotContent, settings: Settings) -> None:
    outside = [
        s
        for s in sorted(content.pod_subnets)
        if ip_network(s).version == 4 and not ip_network(s).overlaps(settings.pod_range)
    ]
    comparisons = (
        ("SERVICE_CLUSTER_IP_RANGE", content.service_range, settings.service_range),
        ("DNS_SERVER_IP", content.dns_server_ip if settings.enable_dns else None, settings.dns_server_ip),
        ("FLANNEL_NET", outside[0] if outside else None, settings.pod_range),
    )
    raise_all(
        [
            KbsError(
                f"was taken with {saved}, which does not fit {name}={configured}; nothing was changed",
                where=backup.path,
                fix="name a snapshot that was taken with this cluster's address ranges",
            )
            for name, saved, configured in comparisons
            if saved not in (None, str(configured))
        ]
    )


def check_version(backup: Backup, content: SnapshotContent, versions: Versions) -> None:
    """The data may be newer than a backup's record, if it was saved from before-TIME."""
    recorded = backup.record.software.versions.kubernetes if backup.record else None
    if known := [version for version in (recorded, content.kubernetes_version) if version]:
        skew.check_restore(replace(versions, kubernetes=max(known, key=numbers)), versions)


def check_quota(size: int, quota_bytes: int) -> None:
    if size > quota_bytes * MAX_QUOTA_FRACTION:
        raise KbsError(
            f"the data takes {size} bytes after compaction, which does not leave room in etcd's quota of"
            f" {quota_bytes} bytes; nothing was changed",
            where="ETCD_EXTRA_ARGS",
            fix=f"add --quota-backend-bytes={size * 2} to ETCD_EXTRA_ARGS, and run kbs restore again",
        )


def check_former_masters(
    found: Survey, backup: Backup, content: SnapshotContent, stored: Vault, vaults: Sequence[Vault]
) -> None:
    """Refuses while a master that the config does not list serves the API with one of the CAs in `vaults`."""
    addresses = {address: address for address in content.master_addresses}
    if found.record is None:
        bound = binding.read_binding(stored).hosts
        addresses |= {host.address: host.address for host in bound if host.master and not host.cleaned}
    for record in filter(None, (backup.record, found.record)):
        # Behind NAT, this machine reaches a master only at the address that SSH dials.
        addresses |= {name: master.address for master in record.masters for name in (master.address, master.dialed)}
    configured = {*(seen.dialed, *seen.ip_addresses) for seen in found.facts.values()}
    former = [name for name, address in addresses.items() if configured.isdisjoint((name, address))]
    ca_pem = b"".join(vault.shared["ca.crt"] for vault in vaults)
    shell = found.fleet.shells[found.settings.masters[0].endpoint]

    def is_serving(name: str) -> bool:
        # Behind a jump host, only the masters have a route to a former master.
        return check_api_address(name, ca_pem, []) is None or is_api_listening(shell, name, ca_pem)

    serving = {
        addresses[name] for name, is_up in zip(former, found.fleet.each(is_serving, former), strict=True) if is_up
    }
    raise_all(
        [
            KbsError(
                "is not in MASTERS, but still serves this cluster's API; nothing was changed",
                where=address,
                details=["a restore would make a second cluster with the same CA and keys"],
                fix="list it in MASTERS; or power it off; or on it, run: systemctl disable --now kube-apiserver etcd",
            )
            for address in sorted(serving)
        ]
    )


def _has_known_cas(content: SnapshotContent, vaults: Sequence[Vault]) -> bool:
    """Both must match, since a user may supply one CA to several clusters."""
    return all(
        any(
            set(certificates.parse(content.authentication_data.get(key, b"")))
            & set(certificates.parse(vault.shared[name]))
            for vault in vaults
        )
        for key, name in AUTHENTICATION_FILES.items()
    )
