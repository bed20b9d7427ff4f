"""From a survey to a plan. Changes nothing, here or there."""

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from bootstrap.cluster import manifests, objects
from bootstrap.cluster.kubectl import ApiError
from bootstrap.cluster.objects import Live
from bootstrap.cluster.record import Member, Owner, Record
from bootstrap.components import admission
from bootstrap.components.addons import addon_objects, node_object
from bootstrap.components.desired import desired_at, site_of
from bootstrap.components.dns import plan_dns_upstream
from bootstrap.components.manifests import check_manifest_ownership, read_manifests
from bootstrap.components.model import Cluster
from bootstrap.config.hosts import Host
from bootstrap.errors import KbsError, raise_all
from bootstrap.events import WHOLE, Step
from bootstrap.pki import store
from bootstrap.pki.vault import DROP, Vault
from bootstrap.release import skew
from bootstrap.release.blobs import Blob
from bootstrap.rollout import plan as planning
from bootstrap.rollout.diff import diff, joins
from bootstrap.rollout.masters import Masters
from bootstrap.rollout.plan import Plan
from bootstrap.workflows import binding, keys, stale_config
from bootstrap.workflows.describe import describe
from bootstrap.workflows.record_recovery import create_damaged_record_error
from bootstrap.workflows.survey import Survey, serves_api


@dataclass(frozen=True)
class Intent:
    """How a verb differs from `up`."""

    scope: Collection[Host] | None = None
    """None for the whole cluster."""
    force: bool = False
    admit: bool = True
    """Whether hosts that are new to the config join, and nodes that are new to MASTERS become masters."""
    renew: bool = False
    upgrade: bool = False
    core_only: bool = False
    allow_revert: bool = False
    """Whether the config may revert a change made from another copy of it."""
    cleaned: Collection[Member] = ()
    """Retired members that are known to hold nothing of the cluster."""


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    vault: Vault
    stored: Vault
    masters: Masters
    blobs: Mapping[str, Blob]
    """By checksum."""


UP = Intent()


def prepare(survey: Survey, intent: Intent = UP, keys_wanted: Vault | None = None) -> Prepared:
    """`keys_wanted` takes the place of CERT_DIR's contents."""
    settings, whole = survey.settings, intent.scope is None
    stored = store.load(settings.cert_dir)
    survey.check_ownership(stored)
    survey.check_one_cluster()
    recorded = _trusted_record(survey, creating=whole and intent.admit)
    _check_binding(survey, binding.read_binding(stored), recorded)
    if recorded:
        check_finished(recorded, intent)
        survey.check_no_stray_etcd([endpoint for endpoint, member in survey.members.items() if member.master])
    # The API takes about as long to answer as the rest of this takes.
    asked = (pool := ThreadPoolExecutor(1)).submit(_live, survey)
    pool.shutdown(wait=False)
    own_objects = read_manifests(settings.manifests_dir) if settings.manifests_dir and whole else ()
    chosen = {host.endpoint for host in intent.scope or settings.hosts}
    cluster, blobs = describe(survey, recorded, chosen, whole and intent.admit, intent.upgrade)
    undoable = not (recorded and recorded.upgrading_from)
    if recorded and intent.upgrade and cluster.record.software != recorded.software:
        origin = recorded.upgrading_from or recorded.software.versions
        for earlier in (recorded.software.versions, origin):
            skew.check_upgrade(earlier, cluster.versions)
        undoable &= skew.same_minors(origin, cluster.versions)
        cluster = replace(cluster, record=replace(cluster.record, upgrading_from=origin))
    moved = _find_moved(recorded, cluster.record)
    if moved:
        planning.check_moves(cluster.record, moved)
        cluster = replace(cluster, record=replace(cluster.record, verification_pending=True))
    if recorded and cluster.record != recorded:
        cluster = replace(cluster, record=replace(cluster.record, serial=recorded.serial + 1))

    survey.fleet.events(Step(WHOLE, "planning"))
    members = {member.endpoint: member for member in cluster.record.members if member.endpoint in survey.facts}
    sites = [site_of(cluster, member, survey.facts[e]) for e, member in members.items() if e in chosen]
    sites.sort(key=lambda site: not site.member.master)
    vault = keys.for_hosts(keys_wanted or stored, sites, settings, survey.fleet, intent.renew)
    # Once the old CA is dropped, a removed host's certificates no longer let it join.
    released = cluster.record.retired if vault.step == DROP else tuple(intent.cleaned)
    retired = tuple(member for member in cluster.record.retired if member not in released)
    vault = keys.for_operator(vault, settings, replace(cluster.record, retired=retired), intent.renew)
    joining = bool(moved) or any(map(joins, sites))
    hosts = tuple(diff(desired_at(site, vault), intent.force, rewire=joining) for site in sites)
    hosts = tuple(host.core_only() for host in hosts) if intent.core_only else hosts
    planning.check_quorum(cluster.record, hosts, {m.etcd_name: survey.facts[e] for e, m in members.items() if m.master})
    survey.check_firewalls(host.member.endpoint for host in hosts if host.reloads_firewall)

    undoable &= not (moved or keys.replaces_expired(hosts, survey.fleet))

    masters = survey.masters(members)
    live = asked.result()
    addons = addon_objects(cluster, *plan_dns_upstream(cluster, survey.facts, live)) if whole else []
    if own_objects:
        check_manifest_ownership(own_objects, [*(node_object(m, settings) for m in cluster.record.members), *addons])
    if live:
        masters.ask(lambda kubectl: objects.check_names_are_free(kubectl, addons, live), 0)
    size = settings.node_batch_size
    plan = Plan(
        cluster=cluster,
        owner=Owner(cluster.record.cluster_id, vault.root_checksums),
        recorded=recorded,
        hosts=hosts,
        batches=planning.batches(hosts, planning.drain_size(len(hosts), size) if intent.upgrade else size),
        objects=(*(node_object(site.member, settings) for site in sites), *addons),
        manifests=masters.ask(lambda api: manifests.compare(api, own_objects), 0)
        if live
        else manifests.all_new(own_objects),
        whole=whole,
        live=live,
        cautions=(*planning.outages(cluster.record, hosts), *_cautions(survey, cluster, recorded, live)),
        undoable=undoable and all(roots == vault.root_checksums for roots in survey.root_checksums),
        established=survey.established,
        moved=moved,
        released=released,
    )
    plan = stale_config.guard_plan(plan, own_objects, vault.files["encryption.key"], intent.allow_revert)
    return Prepared(plan, vault, stored, masters, blobs)


def _check_binding(survey: Survey, bound: binding.Binding, recorded: Record | None) -> None:
    """An unfinished creation goes on. It is known by its record: an interrupted restore leaves marks too."""
    if recorded:
        binding.check_live_cluster(bound, survey.settings, recorded)
    elif not (survey.record and survey.record.cluster_id == bound.cluster_id):
        binding.check_creation(bound, survey.settings, survey.facts, survey.missed)


def _find_moved(recorded: Record | None, record: Record) -> tuple[Member, ...]:
    addresses = {member.pod_subnet: member.address for member in recorded.members} if recorded else {}
    return tuple(m for m in record.members if addresses.get(m.pod_subnet, m.address) != m.address)


def check_finished(record: Record, intent: Intent = UP) -> None:
    if record.restoring:
        raise KbsError("a restore was begun and not finished", fix="run kbs restore FILE again")
    if record.upgrading_from and not intent.upgrade:
        what = f"the upgrade to {record.software.versions.kubernetes} is not finished"
        raise KbsError(what, fix="kbs upgrade carries on, and does all that up does")


def _trusted_record(survey: Survey, creating: bool) -> Record | None:
    """None if a cluster is to be made. A first attempt that never started etcd binds nothing."""
    record = survey.record
    if record and (record.voters or any(map(planning.has_etcd_data, survey.facts.values()))):
        if not record.voters and {m.endpoint for m in record.masters} != {h.endpoint for h in survey.settings.masters}:
            raise KbsError(
                "an unfinished cluster has other masters", where="MASTERS", fix="put them back, or run kbs down"
            )
        if record.voters:
            return record
    # A master that does not answer may be the one that holds a cluster.
    silent = any(host.endpoint in survey.fleet.unreachable for host in survey.settings.masters)
    if silent or not any(host.endpoint in survey.facts for host in survey.settings.masters):
        raise_all(list(survey.missed.values()))
    if record is None and survey.damaged_records:
        raise create_damaged_record_error(survey.damaged_records)
    if survey.established:
        raise planning.data_gone()
    if not creating:
        raise KbsError("there is no cluster on these masters", fix="kbs up")
    return record if any(map(planning.has_etcd_data, survey.facts.values())) else None


def _live(survey: Survey) -> Live | None:
    if any(map(serves_api, survey.facts.values())):
        with suppress(ApiError):
            return survey.masters(survey.members).ask(objects.read, 0)
    return None


def _cautions(survey: Survey, cluster: Cluster, recorded: Record | None, live: Live | None) -> Iterator[str]:
    configured = {host.endpoint for host in cluster.settings.hosts}
    masters = {host.endpoint for host in cluster.settings.masters}
    for member in cluster.record.members:
        if member.endpoint not in configured:
            yield f"{member.endpoint} is in the cluster but not in the config; it was left alone (see kbs remove)"
        elif member.endpoint in masters and not member.master:
            yield f"{member.endpoint} is in MASTERS but still a node; kbs up makes it a master"
    for endpoint in sorted(survey.facts.keys() - {member.endpoint for member in cluster.record.members}):
        yield f"{endpoint} is in the config but not yet in the cluster; kbs up adds it"
    for member in cluster.record.retired:
        if live and member.name in live.nodes and all(other.name != member.name for other in cluster.record.members):
            yield f"the removed host {member.name} has registered again; kbs remove {member.endpoint} cleans it"
    before, plugins = recorded.admission if recorded else (), cluster.record.software.plugins
    if names := ", ".join(admission.still_on(before, cluster.admission, plugins)):
        yield f"{names}: off the list, but a Kubernetes default stays on; DISABLE_ADMISSION_CONTROL turns it off"
    names = ", ".join(sorted({archive.name for archives in cluster.archives.values() for archive in archives}))
    if names and "AlwaysPullImages" in set(cluster.admission.enabled) - set(before):
        yield f"AlwaysPullImages would strand the preloaded images ({names}): new pods, CoreDNS's too, need a registry"
