"""`kbs remove`: takes hosts that have left the config out of the cluster, dead or alive."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from bootstrap.cluster import layout, objects
from bootstrap.cluster.etcd import peer_url
from bootstrap.cluster.health import node_complaint
from bootstrap.cluster.record import Member, Owner, Record
from bootstrap.components.catalog import API_SERVER, ETCD, QUESTIONS, apply_settings
from bootstrap.config.hosts import Host, parse_host
from bootstrap.errors import KbsError
from bootstrap.events import Caution, Step
from bootstrap.pki import store
from bootstrap.pki.vault import Vault, host_folder
from bootstrap.remote.facts import Facts, probe
from bootstrap.remote.fleet import Fleet
from bootstrap.remote.host_keys import UnknownHostKey
from bootstrap.remote.shell import Shell
from bootstrap.rollout import etcd_members
from bootstrap.rollout.drain import Losses
from bootstrap.rollout.etcd_alarms import check_alarms
from bootstrap.rollout.masters import API_SECONDS
from bootstrap.rollout.plan import QuorumAtStake, check_departure
from bootstrap.rollout.record_copies import publish
from bootstrap.rollout.teardown import tear_down
from bootstrap.workflows.backup import save_departing_data
from bootstrap.workflows.prepare import Intent, check_finished, prepare
from bootstrap.workflows.survey import Run, Survey, check_mounts, survey
from bootstrap.workflows.up import carry_out

_asking = threading.Lock()


@dataclass(frozen=True)
class Leaver:
    host: Host
    member: Member | None
    """None if it was removed while it was dead, and only needs cleaning."""
    shell: Shell | None
    """None if it is dead, or has nothing of this cluster on it."""
    retired: Member | None = None
    """Its identity, if an earlier run has removed it."""
    reached: bool = True


def remove(run: Run, words: Sequence[str], allowed: Losses) -> tuple[list[Leaver], list[KbsError]]:
    """Also gives the hosts that stay, but could not be reached."""
    with survey(run, run.settings.hosts, lock_for="remove") as found:
        record = found.existing_record()
        check_finished(record, Intent(upgrade=True))
        found.check_ownership(store.load(run.settings.cert_dir))
        named = {host.endpoint: (host, member) for word in words for host, member in [_identify(found, word)]}
        leavers = found.fleet.each(lambda pair: _reach(found, *pair), list(named.values()))
        members = {leaver.member: leaver for leaver in leavers if leaver.member}
        _check_quorum(found, list(members))
        check_alarms(found.masters(found.members), run.settings)
        updates_others = any(leaver.member or leaver.retired for leaver in leavers)
        found.check_firewalls(found.owners if updates_others else ())
        if not record.upgrading_from:
            # A mistake in the config must show now, and not once the hosts are gone. Their votes were counted above.
            with suppress(QuorumAtStake):
                prepare(found, Intent(admit=False))
        drain = found.drain(allowed)
        live = drain.masters.ask(objects.read_nodes, API_SECONDS)
        # A removed host that has booted again has registered its Node again.
        unclaimed = live.keys() - {member.name for member in record.members}
        nodes = {m.name: leaver for m, leaver in members.items()}
        nodes |= {name: each for each in leavers if each.retired and (name := each.retired.name) in unclaimed}
        drain.check([name for name, leaver in nodes.items() if leaver.shell or not node_complaint(live.get(name))])
        run.confirm(f"Remove {', '.join(named)} from the cluster, and delete all of Kubernetes's data there?")

        departing = [leaver.shell for leaver in leavers if leaver.shell]
        save_departing_data(found, departing, voters=[each.shell for each in members.values() if each.shell])
        if nodes:
            drain.empty(list(nodes), silent=[name for name, leaver in nodes.items() if not leaver.shell])
        # Dead members first: each that goes makes the quorum easier to keep.
        for member in sorted((m for m in members if m.master), key=lambda member: bool(members[member].shell)):
            record = _leave_etcd(found, record, member, members[member].shell)
        found.lock.check()
        found.fleet.each(tear_down, departing)
        record = _forget(found, record, list(members), list(nodes))
        cleaned = [known for each in leavers if each.reached and (known := each.member or each.retired)]
        if record.upgrading_from:
            retired = tuple(member for member in record.retired if member not in cleaned)
            record = replace(record, retired=retired, serial=record.serial + 1)
            publish(record, found.fleet, found.masters(found.members).shells.values())
        elif updates_others:
            found = found.again()
            # The config's age was judged before the hosts went.
            carry_out(found, prepare(found, Intent(admit=False, allow_revert=True, cleaned=cleaned)))
        return leavers, list(found.missed.values())


def _identify(found: Survey, word: str) -> tuple[Host, Member | None]:
    asked = parse_host(word)
    record = found.existing_record()
    known = (m for m in (*record.members, *record.retired) if asked.endpoint in (m.endpoint, m.address, m.name))
    member = next(known, None)
    host = replace(parse_host(member.endpoint), user=asked.user or member.user or None) if member else asked
    if member in found.members.values() or any(host.endpoint == other.endpoint for other in found.settings.hosts):
        raise KbsError("is still in the config", where=word, fix="take it out of MASTERS and NODES, then remove it")
    return host, member


def _reach(found: Survey, host: Host, known: Member | None) -> Leaver:
    """Its address may be another machine's by now, so only a host with this cluster's mark is cleaned."""
    member, retired = (None, known) if known in found.existing_record().retired else (known, None)
    try:
        _open(found.fleet, host)
        shell = found.fleet.shells.get(host.endpoint)
        why = found.missed.get(host.endpoint)
        found.fleet.unreachable.pop(host.endpoint, None)
        found.fleet.refused.pop(host.endpoint, None)
        facts = probe(shell, apply_settings(QUESTIONS, found.settings)) if shell else None
        if facts:
            check_mounts(facts, str(host))
    except UnknownHostKey:
        raise
    except KbsError as error:
        shell, why, facts = None, error, None
    if shell and facts and _is_marked(found, facts):
        _check_is_no_other(found, host, member, facts)
        replace(found, facts={host.endpoint: facts}).check_firewalls([host.endpoint])
        return Leaver(host, member, shell, retired)
    if known is None:
        some = ", ".join(m.endpoint for m in found.existing_record().members if m not in found.members.values())
        fix = f"name a host that has left the config: {some}" if some else "no host of the cluster has left the config"
        raise KbsError("is no host of this cluster", where=host, details=[why.what] if why else [], fix=fix)
    if why:
        found.fleet.events(Caution(f"{host}: {why.what}; if it comes back, kbs remove {host} cleans it"))
    return Leaver(host, member, None, retired, reached=why is None)


def _is_marked(found: Survey, facts: Facts) -> bool:
    """Where the mark is damaged, the cluster's CA on the host stands for it."""
    if owner := Owner.loads(facts.files.get(layout.OWNER, "")):
        return owner.cluster_id == found.existing_record().cluster_id
    ca_digests = {other.digests.get(f"{layout.CERTS}/ca.crt") for other in found.facts.values()} - {None}
    return facts.digests.get(f"{layout.CERTS}/ca.crt") in ca_digests


def _open(fleet: Fleet, host: Host) -> None:
    try:
        fleet.open(host)
    except UnknownHostKey:
        with _asking:
            fleet.connect([host])


def _check_is_no_other(found: Survey, host: Host, member: Member | None, facts: Facts) -> None:
    """A second name or address must not get a member cleaned as if it had left."""
    if member and member.address in facts.ip_addresses:
        return
    for other in found.existing_record().members:
        if other.address in facts.ip_addresses:
            what = f"is the cluster's host {other.endpoint} ({other.name}); nothing was changed"
            raise KbsError(what, where=host, fix=f"if that is meant, name it as {other.endpoint}")


def _check_quorum(found: Survey, leaving: Sequence[Member]) -> None:
    if not any(member.master for member in leaving):
        return
    staying = {e: m for e, m in found.members.items() if m.master and e in found.facts}
    if not staying:
        raise KbsError("no master would be left", fix="add the new masters with kbs up first; kbs down ends a cluster")
    _, peers = found.masters(found.members).etcd(0)
    gone = {peer_url(member) for member in leaving}
    healthy = {peer_url(member) for e, member in staying.items() if not ETCD.complaint(found.facts[e].units)}
    voters = {peer.url for peer in peers if not peer.learner} - gone
    check_departure(len(voters & healthy), len(voters))


def _leave_etcd(found: Survey, record: Record, member: Member, shell: Shell | None) -> Record:
    masters = found.masters(found.members)
    found.lock.check()
    if shell:
        shell.say("stopping its API server")
        shell.run(f"systemctl disable --now --quiet {API_SERVER.name} || true", doing="stop its API server")
        etcd_members.hand_over(shell)
    found.fleet.events(Step(shell.label if shell else member.endpoint, "leaving etcd"))
    etcd_members.leave(member, masters, found.settings.timeout)
    voters = tuple(name for name in record.voters if name != member.etcd_name)
    publish(record := replace(record, voters=voters, serial=record.serial + 1), found.fleet, masters.shells.values())
    return record


def _forget(found: Survey, record: Record, members: Sequence[Member], node_names: Sequence[str]) -> Record:
    """They stay in the record, as retired, so that an interrupted run still finds them."""
    masters, stored = found.masters(found.members), store.load(found.settings.cert_dir)
    found.lock.check()
    for name in node_names:
        masters.ask(lambda kubectl: objects.delete_node(kubectl, name), API_SECONDS)  # noqa: B023
    folders = tuple(host_folder(member.name) for member in members)
    kept = Vault({name: content for name, content in stored.files.items() if not name.startswith(folders)})
    store.save(found.settings.cert_dir, kept, stored)
    remaining = tuple(member for member in record.members if member not in members)
    record = replace(record, members=remaining, retired=(*record.retired, *members), serial=record.serial + 1)
    publish(record, found.fleet, masters.shells.values())
    return record
