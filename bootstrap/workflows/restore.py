"""`kbs restore`: brings back a backup, on the same hosts or on blank ones."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bootstrap.cluster import backup_file, etcd, etcd_copies
from bootstrap.cluster.backup_file import Backup
from bootstrap.cluster.published_cas import compute_ca_edits
from bootstrap.cluster.record import Owner, Record
from bootstrap.cluster.snapshot import SnapshotContent
from bootstrap.components.addons import addon_objects, node_object
from bootstrap.components.catalog import ETCD
from bootstrap.components.desired import desired_at, site_of
from bootstrap.components.manifests import check_manifest_ownership, read_manifests
from bootstrap.components.membership import check_fixed
from bootstrap.components.model import Cluster
from bootstrap.components.restored import list_retired, surviving_members, with_all_voting
from bootstrap.errors import KbsError, Problems, abridged, raise_all
from bootstrap.events import Caution
from bootstrap.pki import store
from bootstrap.pki.key_order import KeyCopy, KeyLocation
from bootstrap.pki.vault import Vault
from bootstrap.release.blobs import Blob
from bootstrap.remote.relay import Relay
from bootstrap.remote.transfer import read_files
from bootstrap.rollout import restore as steps
from bootstrap.rollout.diff import diff
from bootstrap.rollout.host import HostWork
from bootstrap.workflows import binding, keys, restore_checks, restore_keys
from bootstrap.workflows.backup import create_temporary_directory, list_all_copies
from bootstrap.workflows.describe import describe
from bootstrap.workflows.prepare import prepare
from bootstrap.workflows.survey import Run, Survey, survey
from bootstrap.workflows.up import Outcome, carry_out, select


def restore(run: Run, path: Path, preferred_keys: KeyLocation | None = None) -> Outcome:
    """`path` is a local file, or HOST:PATH for a copy of etcd's data on a master."""
    settings, is_remote = run.settings, ":/" in str(path) and not path.exists()
    local_backup = None if is_remote else backup_file.read(path)
    with survey(run, settings.hosts, lock_for="restore") as found, create_temporary_directory() as directory:
        raise_all([found.missed[host.endpoint] for host in settings.masters if host.endpoint in found.missed])
        backup = local_backup or _download_backup(found, str(path), directory)
        content, stored = backup.read_content(), store.load(settings.cert_dir)
        # Errors name the argument, not a temporary file.
        source = replace(backup, path=path)
        key_copies, vault = _resolve_keys(found, source, stored, preferred_keys)
        base = _build_base_record(found, source)
        _check_data(found, source, content, stored, [copy.vault for copy in key_copies])
        cluster, blobs = describe(found, base, found.facts, admit=True, upgrade=True)
        restore_checks.check_version(source, content, cluster.versions)
        _check_manifests(cluster)
        record = with_all_voting(cluster.record)
        sites = [site_of(cluster, m, found.facts[m.endpoint]) for m in record.members if m.endpoint in found.facts]
        vault = keys.for_hosts(vault, sites, settings, found.fleet, renew=False)
        works = [
            HostWork(diff(desired_at(s, vault)), found.fleet.shells[s.member.endpoint], found.lock, blobs, Relay())
            for s in sites
        ]
        found.check_firewalls(work.member.endpoint for work in works if work.plan.reloads_firewall)
        masters = [work for work in works if work.member.master]
        when = content.describe_time() if content.time else f"the data in {path}"
        run.confirm(f"Put the cluster back to {when}? Whatever was made since is deleted.")

        backup = _rewrite_if_needed(found, masters[0], backup, content, vault, blobs, directory)
        for archive in restore_keys.archive_replaced_keys(settings.cert_dir, stored, key_copies, vault):
            run.events(Caution(f"the superseded keys are kept in {archive}"))
        store.save(settings.cert_dir, binding.add_binding(vault, binding.get_binding(record, settings)), stored)
        owner = Owner(record.cluster_id, vault.root_checksums)
        found.fleet.each(lambda work: work.claim(owner), masters)
        steps.unpack(masters, backup, record, found.fleet, blobs)
        found.lock.check()
        outdated = {endpoint for endpoint, marked in found.owners.items() if not vault.owns(marked.roots)}
        steps.begin(masters, [work for work in works if work.member.endpoint in outdated], record, owner, found.fleet)
        rollback_command = steps.swap(masters, works, record, found.fleet)
        return _start_cluster(found, rollback_command)


def _download_backup(found: Survey, location: str, directory: Path) -> Backup:
    name, _, path = location.partition(":/")
    host, prefix = select(found.settings, [name])[0], f"/{path}/"
    if host.endpoint in found.missed:
        raise found.missed[host.endpoint]
    copies = etcd_copies.list_copies(found.fleet.shells[host.endpoint])
    if len(matches := [copy for copy in copies if f"{copy.path}/".startswith(prefix)]) != 1:
        available = abridged(
            [f"{host.endpoint}:{copy.path.removesuffix('/member/snap/db')}" for copy in copies if not copy.is_member]
        )
        fix = "name one of those" if available else "name a file that kbs backup made"
        raise KbsError("is not one copy of etcd's data", where=location, details=available, fix=fix)
    return etcd_copies.download_copy(etcd_copies.stage_copy(matches[0]), directory)


def _resolve_keys(
    found: Survey, backup: Backup, stored: Vault, preferred: KeyLocation | None
) -> tuple[list[KeyCopy], Vault]:
    """Returns every copy of the keys, and CERT_DIR's content with the newest of them."""
    shells = [found.fleet.shells[host.endpoint] for host in found.settings.masters if host.endpoint in found.owners]
    host_files = found.fleet.each(lambda shell: read_files(shell, restore_keys.HOST_FILES), shells)
    # A damaged mark has no checksums.
    owners = {endpoint: owner for endpoint, owner in found.owners.items() if owner.roots}
    copies = restore_keys.collect_keys(stored, backup, host_files, list(owners.values()))
    chosen = restore_keys.choose_keys(copies, preferred)
    raise_all(
        [
            KbsError(
                "has CAs whose keys are not in CERT_DIR, the backup or on a master; nothing was changed",
                where=found.fleet.shells[endpoint].label,
                fix="use a CERT_DIR or a backup from after its last CA rotation, or take it out of the config",
            )
            for endpoint, owner in owners.items()
            if not any(copy.vault.owns(owner.roots) for copy in copies)
        ]
    )
    if all(chosen.vault.owns(owner.roots) for owner in owners.values()):
        found.check_ownership(chosen.vault)
    else:
        # A host that keeps the mark of the superseded keys would be refused from then on.
        raise_all(list(found.missed.values()))
    if older := sorted({copy.location for copy in copies if copy.generation != chosen.generation}):
        what = f"the CAs of {' and '.join(older)} were replaced by a rotation"
        found.fleet.events(Caution(f"{what}; the restored cluster trusts only those of {chosen.location}"))
    if chosen.vault.step:
        what = "the newest keys are from an unfinished CA rotation, so the old CAs may still be trusted"
        found.fleet.events(Caution(f"{what}; after the restore, finish it with kbs certs rotate-ca"))
    return copies, restore_keys.merge_keys(stored, chosen)


def _check_data(
    found: Survey, backup: Backup, content: SnapshotContent, stored: Vault, vaults: Sequence[Vault]
) -> None:
    settings = found.settings
    found.check_one_cluster()
    # What `prepare` would refuse must show now, and not once the API has stopped.
    found.check_no_stray_etcd([host.endpoint for host in settings.masters])
    copies = list_all_copies(found, [found.fleet.shells[h.endpoint] for h in settings.masters], content.cluster_uid)
    names = {*(m.name for m in found.members.values()), *(seen.hostname.lower() for seen in found.facts.values())}
    restore_checks.check_origin(backup, content, vaults, copies, names)
    if backup.record is None:
        restore_checks.check_network(backup, content, settings)
    restore_checks.check_former_masters(found, backup, content, stored, vaults)


def _check_manifests(cluster: Cluster) -> None:
    """`prepare` checks this too, but only once the API has stopped."""
    if directory := cluster.settings.manifests_dir:
        nodes = [node_object(member, cluster.settings) for member in cluster.record.members]
        check_manifest_ownership(read_manifests(directory), [*nodes, *addon_objects(cluster, forwards_dns=True)])


def _build_base_record(found: Survey, backup: Backup) -> Record:
    """The masters' record if they have one, which may be newer than the backup's."""
    if (base := found.record or backup.record) is None:
        what = "is a bare snapshot, with no record or keys, so it needs a master that still has its own"
        raise KbsError(what, where=backup.path, fix="restore a file that kbs backup made")
    for record in filter(None, (base, backup.record)):
        check_fixed(found.settings, record)
    members = surviving_members(found.settings, found.facts, base, on_hosts=found.record is not None)
    for master in set(base.masters) - set(members):
        found.fleet.events(
            Caution(f"{master.endpoint} ({master.name}) is no longer a master; keep it off, or kbs remove it")
        )
    return replace(
        base,
        cluster_id=next((o.cluster_id for o in found.owners.values() if o.roots and not found.record), base.cluster_id),
        members=members,
        retired=list_retired(found.settings, found.facts, base, members),
        restoring=True,
        upgrading_from=None,
        # Ahead of any record that a former master may come back with.
        serial=max(base.serial + 1, int(time.time())),
    )


def _rewrite_if_needed(
    found: Survey,
    master: HostWork,
    backup: Backup,
    content: SnapshotContent,
    vault: Vault,
    blobs: Mapping[str, Blob],
    directory: Path,
) -> Backup:
    """Returns data that has no alarm, fits etcd's quota and publishes only the CAs of `vault`."""
    quota_bytes, edits = etcd.quota(found.settings.extra_args.get(ETCD.name, ())), compute_ca_edits(content, vault)
    if not (edits or content.alarms or content.size > quota_bytes * etcd.FULL):
        return backup
    rewritten = steps.rewrite_snapshot(master, backup, edits, blobs, directory)
    restore_checks.check_quota(rewritten.path.stat().st_size, quota_bytes)
    if content.alarms:
        found.fleet.events(Caution(f"the data had etcd's alarm {', '.join(content.alarms)}, which was cleared"))
    return rewritten


def _start_cluster(found: Survey, rollback_command: str | None) -> Outcome:
    try:
        found = found.again()
        return carry_out(found, prepare(found))
    except KbsError as error:
        fix = "fix the cause and run kbs up"
        fix += f"; to roll back, use the previous config and run {rollback_command}" if rollback_command else ""
        raise Problems([error, KbsError("the data is restored, but not every host is up", fix=fix)]) from None
