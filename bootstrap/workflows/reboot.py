"""`kbs reboot`: reboots hosts in turn, each drained before and gated after."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from bootstrap.cluster import objects
from bootstrap.cluster.health import node_complaint
from bootstrap.components.catalog import placed
from bootstrap.components.membership import as_recorded
from bootstrap.config.hosts import Host
from bootstrap.errors import KbsError, raise_all
from bootstrap.events import Step
from bootstrap.pki import store
from bootstrap.remote.dial import Unreachable
from bootstrap.remote.fleet import connect, ticks
from bootstrap.remote.shell import Shell
from bootstrap.rollout import gates
from bootstrap.rollout.drain import Losses
from bootstrap.rollout.etcd_alarms import check_alarms
from bootstrap.rollout.etcd_members import guard_quorum
from bootstrap.rollout.masters import API_SECONDS
from bootstrap.rollout.plan import drain_size, in_turn
from bootstrap.rollout.watch import HostWatch
from bootstrap.workflows.prepare import check_finished
from bootstrap.workflows.survey import Run, Survey, reach, serves_api, survey

# /run is empty after a boot.
NOT_YET = "/run/kbs-rebooting"
# Firmware takes far longer than any unit.
BOOT_PATIENCE = 5


def reboot(run: Run, hosts: Collection[Host], allowed: Losses) -> None:
    """Each batch connects anew, since a reboot may take the lock's holder or the jump host with it."""
    with survey(run, reach(run.settings, hosts), lock_for="reboot") as found:
        batches = [*_split_batch(found, batch, allowed) for batch in _batches(found, hosts)]
        drains = len(found.existing_record().members) > 1
        found.drain(allowed).check([found.members[host.endpoint].name for host in hosts if drains])
        pause = " The API is away while a master is." * (
            len(found.existing_record().masters) < 3 and batches[0][0] in run.settings.masters
        )
        run.confirm(f"Reboot {len(set(hosts))} of the {len(run.settings.hosts)} hosts, in turn?{pause}")
    for batch in batches:
        with survey(run, reach(run.settings, batch), lock_for="reboot") as found:
            was_ready = _take_down(found, batch, allowed, drains)
            _await_boot(run, batch)
        with survey(run, reach(run.settings, batch), lock_for="reboot") as found:
            _gate(found, batch, was_ready, allowed)


def _batches(found: Survey, hosts: Collection[Host]) -> Sequence[Sequence[Host]]:
    record, settings = found.existing_record(), found.settings
    found.check_ownership(store.load(settings.cert_dir))
    check_finished(record)
    _check_reached(found, hosts)
    check_alarms(found.masters(found.members), settings)
    chosen = [host for host in settings.hosts if host in hosts]
    masters = [host for host in chosen if found.members[host.endpoint].master]
    nodes = [host for host in chosen if host not in masters]
    return in_turn(masters, nodes, drain_size(len(record.members), settings.node_batch_size))


def _split_batch(found: Survey, batch: Sequence[Host], allowed: Losses) -> list[list[Host]]:
    hosts = {found.members[host.endpoint].name: host for host in batch}
    return [[hosts[name] for name in names] for names in found.drain(allowed).split_batch(list(hosts))]


def _check_reached(found: Survey, hosts: Collection[Host]) -> None:
    raise_all([found.missed[host.endpoint] for host in hosts if host.endpoint in found.missed])
    outside = (host for host in hosts if host.endpoint not in found.members)
    raise_all([KbsError("is not yet in the cluster", where=host, fix="kbs up") for host in outside])


def _take_down(found: Survey, batch: Sequence[Host], allowed: Losses, drains: bool) -> set[str]:
    """Gives the nodes that were Ready."""
    _check_reached(found, batch)
    drain, members = found.drain(allowed), [found.members[host.endpoint] for host in batch]

    def guard() -> None:
        if members[0].master:
            guard_quorum(found.fleet, drain.masters, members[0])
            _guard_api(found.again(), batch[0])

    live = drain.masters.ask(objects.read_nodes, API_SECONDS)
    guard()
    if drains:
        drain.empty([member.name for member in members])
    try:
        # A drain may be long.
        guard()
        found.lock.check()
    except KbsError:
        drain.uncordon([member.name for member in members])
        raise
    found.fleet.each(_start_reboot, [found.fleet.shells[host.endpoint] for host in batch])
    return {name for name, node in live.items() if not node_complaint(node)}


def _guard_api(found: Survey, leaving: Host) -> None:
    serving = [endpoint for endpoint, facts in found.facts.items() if serves_api(facts)]
    if serving == [leaving.endpoint] and len(found.existing_record().masters) > 1:
        raise KbsError("has the only healthy API server", where=leaving, fix="mend the other masters with kbs up first")


def _start_reboot(shell: Shell) -> None:
    shell.say("rebooting")
    shell.run(f"touch {NOT_YET}", doing="prepare the reboot")
    with suppress(Unreachable):
        shell.run("systemctl reboot", doing="reboot")


def _await_boot(run: Run, batch: Sequence[Host]) -> None:
    seconds, waiting = run.settings.timeout * BOOT_PATIENCE, list(batch)
    for _ in ticks(seconds, 1):
        with suppress(Unreachable), connect(run.settings, run.operator, lambda event: None, waiting) as fleet:
            booted = {e for e, shell in fleet.shells.items() if shell.attempt(f"[[ ! -e {NOT_YET} ]]").ok}
            waiting = [host for host in waiting if host.endpoint not in booted]
        if not waiting:
            return
    fix = "look at its console; no other host was rebooted since, and kbs up uncordons it once it is back"
    raise_all([KbsError(f"is not back after {seconds} s", where=host, fix=fix) for host in waiting])


def _gate(found: Survey, batch: Sequence[Host], was_ready: Collection[str], allowed: Losses) -> None:
    _check_reached(found, batch)
    record = found.existing_record()
    settings, drain = as_recorded(found.settings, record), found.drain(allowed)
    watches = [HostWatch(found.members[h.endpoint], found.fleet.shells[h.endpoint], settings.timeout) for h in batch]

    def own_gate(watch: HostWatch) -> None:
        watch.shell.say("is back; waiting for its units")
        watch.restarted_at = watch.read_clock()
        watch.wait(placed(settings, len(record.masters), watch.member.master), crashes=10**9)
        if watch.member.master:
            gates.master_gate(watch)

    found.fleet.each(own_gate, watches)
    gates.node_gate(watches, drain.masters, was_ready, settings.timeout)
    drain.uncordon([watch.member.name for watch in watches])
    for watch in watches:
        found.fleet.events(Step(watch.shell.label, "was rebooted, and passed its gate", done=True))
