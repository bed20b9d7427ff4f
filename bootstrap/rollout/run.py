"""Carries out a plan."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from bootstrap.cluster import layout
from bootstrap.cluster.record import Record
from bootstrap.components.catalog import ETCD
from bootstrap.errors import KbsError, Problems
from bootstrap.release.blobs import Blob
from bootstrap.remote.facts import Facts
from bootstrap.remote.fleet import Fleet
from bootstrap.remote.relay import Relay
from bootstrap.rollout.drain import Blocked, Drain
from bootstrap.rollout.etcd_alarms import check_alarms
from bootstrap.rollout.etcd_members import update_peer_urls
from bootstrap.rollout.gates import node_gate
from bootstrap.rollout.host import HostWork
from bootstrap.rollout.lock import Lock, LockLost
from bootstrap.rollout.masters import API_SECONDS, Masters
from bootstrap.rollout.plan import Plan, disturbs
from bootstrap.rollout.record_copies import publish
from bootstrap.rollout.repair import Repair
from bootstrap.rollout.roll import Roll
from bootstrap.rollout.settle import settle


def roll_out(
    plan: Plan, fleet: Fleet, lock: Lock, drain: Drain, facts: Mapping[str, Facts], blobs: Mapping[str, Blob]
) -> None:
    relay = Relay(_worth_passing_on(plan, blobs))
    works = {
        h.member: HostWork(h, fleet.shells[h.member.endpoint], lock, blobs, relay, plan.undoable) for h in plan.hosts
    }
    record, masters = plan.cluster.record, drain.masters
    in_order = [works[host.member] for batch in plan.batches for host in batch]
    roll = Roll(plan, fleet, masters, drain, in_order)
    # A restart of etcd may bring a larger quota, so an alarm is judged after it.
    restarts_etcd = any(disturbs(host, ETCD) for host in plan.hosts)
    if not restarts_etcd and any(seen.units[ETCD.name].running for seen in facts.values()):
        _check_alarms(plan, masters)

    # Identities are on record before anything uses them.
    fleet.each(lambda work: work.claim(plan.owner), [work for member, work in works.items() if member.master])
    stale_copy = any(
        facts[master.endpoint].files.get(layout.RECORD) != record.dumps().decode()
        for master in record.masters
        if master.endpoint in facts
    )
    if stale_copy:
        publish(record, fleet, masters.shells.values())

    # A moved member cannot rejoin until the others know its address. A single one can.
    if record.verification_pending and len(record.voters) > 1 and plan.live is not None:
        update_peer_urls(record, masters, API_SECONDS)

    roll.data_path.take_baseline_before_repair()
    fleet.each(lambda work: relay.offer(work.shell, work.member.address), works.values())
    fleet.each(HostWork.rewire, [work for work in works.values() if work.plan.rewire])
    try:
        Repair(plan, fleet, masters, [works[host.member] for host in plan.repairs]).run()
        if record.restored:
            # The backup's nodes are Ready whatever their hosts are, so each must be heard from.
            node_gate(list(works.values()), masters, (), plan.cluster.settings.timeout)
        roll.run()
    except KbsError as error:
        if any(isinstance(cause, LockLost | Blocked) for cause in error.causes()) or record.restored:
            raise
        if not plan.undoable:
            stop = KbsError(
                "this step cannot be undone, so the run stopped here",
                fix="mend the cause, and run the same command again; it carries on",
            )
            raise Problems([error, stop]) from None
        outcome = roll.undo(in_order, error)
        if plan.recorded and record.upgrading_from and not any(work.changed for work in in_order):
            before = replace(record, software=plan.recorded.software, upgrading_from=None, serial=record.serial + 1)
            publish(before, fleet, masters.shells.values())
        raise outcome from None

    fleet.each(lambda work: work.prove(work.plan.obsolete), [work for work in works.values() if not work.plan.idle])
    # Only now, so that the marks tell whether a step of a CA rotation has passed.
    fleet.each(lambda work: work.mark(plan.owner), works.values())
    if (committed := _proven(plan)) != record:
        publish(committed, fleet, masters.shells.values())
    if record.verification_pending:
        update_peer_urls(record, masters, plan.cluster.settings.timeout)
    if (restarts_etcd or plan.live is None) and not plan.creates:
        _check_alarms(plan, masters)
    settle(plan, fleet, masters, list(works.values()), roll.data_path.deferred)
    if (verified := _get_verified_record(plan, committed)) != committed:
        publish(verified, fleet, masters.shells.values())


def _check_alarms(plan: Plan, masters: Masters) -> None:
    covers_all_masters = sum(host.member.master for host in plan.hosts) == len(plan.cluster.masters)
    check_alarms(masters, plan.cluster.settings, may_disarm=covers_all_masters)


def _worth_passing_on(plan: Plan, blobs: Mapping[str, Blob]) -> set[str]:
    takers = Counter(change.file.sha256 for host in plan.hosts for change in host.files if change.file.content is None)
    return {sha256 for sha256, count in takers.items() if count > 1 and plan.cluster.is_public(blobs[sha256])}


def _proven(plan: Plan) -> Record:
    """The record once the rollout has passed."""
    record, changed = plan.cluster.record, {host.member.etcd_name for host in plan.hosts}
    voters = tuple(master.etcd_name for master in record.masters if master.etcd_name in {*record.voters, *changed})
    admission = plan.cluster.admission.enabled if changed - {""} else record.admission
    if plan.whole and len(plan.hosts) == len(record.members):
        record = replace(record, upgrading_from=None)
    restored = record.restored and not plan.whole
    return replace(
        record,
        voters=voters,
        admission=admission,
        restored=restored,
        serial=record.serial + 2,
        verification_pending=record.verification_pending or not all(host.idle for host in plan.hosts),
        settings_history=plan.settings_history,
    )


def _get_verified_record(plan: Plan, committed: Record) -> Record:
    """Only a run on the whole cluster repeats the checks that an earlier run did not pass."""
    return replace(
        committed,
        verification_pending=plan.cluster.record.verification_pending and not plan.whole,
        retired=tuple(member for member in committed.retired if member not in plan.released),
        serial=committed.serial + 1,
    )
