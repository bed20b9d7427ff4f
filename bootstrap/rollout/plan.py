"""The plan: which hosts change, in which order. `kbs plan` prints it and `kbs up` carries it out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched

from bootstrap.cluster import layout
from bootstrap.cluster.kubectl import Object
from bootstrap.cluster.objects import Live, ObjectChange, compare
from bootstrap.cluster.record import Member, Owner, Record, SettingHistory
from bootstrap.components.catalog import API_SERVER, ETCD
from bootstrap.components.model import Cluster, Component
from bootstrap.errors import KbsError, abridged
from bootstrap.remote.facts import Facts
from bootstrap.rollout.diff import HostPlan

IF_GONE = "if they are gone for good, list the masters that are left and kbs restore a backup"


class QuorumAtStake(KbsError):
    pass


@dataclass(frozen=True)
class Plan:
    cluster: Cluster
    owner: Owner
    recorded: Record | None
    hosts: tuple[HostPlan, ...]
    """Those in scope, masters first."""
    batches: tuple[tuple[HostPlan, ...], ...]
    """Rolled one after another, after the repairs."""
    objects: tuple[Object, ...]
    manifests: tuple[ObjectChange, ...]
    whole: bool
    """Whether the scope is the whole cluster, add-ons included."""
    live: Live | None
    """None if no API server answered."""
    cautions: tuple[str, ...]
    undoable: bool = True
    """False for the steps that stop and resume."""
    established: bool = True
    """Whether a rollout has ever passed. Until then the controllers may not have made what a gate needs."""
    moved: tuple[Member, ...] = ()
    """The members whose address changes, with the new one."""
    released: tuple[Member, ...] = ()
    """The retired members that can no longer join, whose pod subnets are free after this rollout."""
    settings_history: Mapping[str, SettingHistory] = frozendict()
    """As it will be once the rollout is committed."""

    @property
    def drained(self) -> tuple[HostPlan, ...]:
        upgrading = self.cluster.record.upgrading_from and len(self.cluster.record.members) > 1
        return tuple(host for host in self.hosts if upgrading and host.replaces_runtime)

    @property
    def creates(self) -> bool:
        return not (self.recorded and self.recorded.voters)

    @property
    def repairs(self) -> tuple[HostPlan, ...]:
        return tuple(host for host in self.hosts if host.needs_repair)

    def object_changes(self, live: Live | None) -> tuple[ObjectChange, ...]:
        if live is None and not self.creates:
            return ()
        return tuple(c for c in compare(self.objects, live or Live()) if self.whole or c.action != "delete")

    @property
    def idle(self) -> bool:
        return not (self.changes_anything or self.cluster.record.verification_pending)

    @property
    def changes_anything(self) -> bool:
        return not all(host.idle for host in self.hosts) or bool(self.object_changes(self.live) or self.manifests)


def has_etcd_data(facts: Facts) -> bool:
    return ETCD.leftovers[0] in facts.present


def disturbs(host: HostPlan, component: Component) -> bool:
    """Whether the roll stops this component while it is healthy."""
    return any(unit.component is component and unit not in host.ailing for unit in host.restart)


def drain_size(nodes: int, size: int) -> int:
    """Drained nodes take no pods, so at most a quarter are away at once."""
    return max(1, min(size, nodes // 4))


def batches(hosts: Sequence[HostPlan], size: int) -> tuple[tuple[HostPlan, ...], ...]:
    def urgency(host: HostPlan) -> tuple[bool, bool, str]:
        return not host.unproven, not host.needs_repair, host.member.etcd_name

    rolled = sorted((host for host in hosts if host.needs_roll), key=urgency)
    return in_turn([h for h in rolled if h.member.master], [h for h in rolled if not h.member.master], size)


def in_turn[Item](masters: Sequence[Item], nodes: Sequence[Item], size: int) -> tuple[tuple[Item, ...], ...]:
    """Masters go singly. One node goes ahead of the rest, so that a bad change meets just one."""
    groups = [*([master] for master in masters), nodes[:1], *batched(nodes[1:], size, strict=False)]
    return tuple(tuple(group) for group in groups if group)


def check_quorum(record: Record, hosts: Sequence[HostPlan], masters: dict[str, Facts]) -> None:
    """`masters` has the facts of each reachable master, by etcd name."""
    if not record.voters:
        return
    voters = {name: facts for name, facts in masters.items() if name in record.voters}
    absent = ", ".join(m.endpoint for m in record.masters if m.etcd_name not in masters)
    if (with_data := sum(map(has_etcd_data, voters.values()))) < record.quorum:
        # Those that do not answer may well have their data.
        if len(voters) < record.quorum or with_data + len(record.voters) - len(voters) >= record.quorum:
            what = f"etcd needs {record.quorum} of its {len(record.voters)} members, and {absent} cannot be reached"
            raise QuorumAtStake(what, fix=f"nothing was changed; bring those masters back; {IF_GONE}")
        raise data_gone()
    if absent and any(h.member.master and h.member.etcd_name not in record.voters for h in hosts):
        fix = "bring it back; or take it out of the config, and run kbs remove for it"
        raise QuorumAtStake(f"no master can be added while {absent} is down", fix=fix)
    mended = {host.member.etcd_name for host in hosts}
    healthy = sum(name in mended or not ETCD.complaint(facts.units) for name, facts in voters.items())
    if any(disturbs(host, ETCD) for host in hosts) and not survives_a_stop(healthy, len(record.voters)):
        raise quorum_at_stake(healthy, len(record.voters), absent)


def check_moves(record: Record, moved: Sequence[Member]) -> None:
    """Only a quorum of members that kept their addresses can change another's peer URL."""
    masters = [member for member in moved if member.etcd_name in record.voters]
    if masters and 1 < len(record.voters) < record.quorum + len(masters):
        raise KbsError(
            f"{len(masters)} of etcd's {len(record.voters)} members have a new address, so it has no quorum",
            where=", ".join(member.endpoint for member in masters),
            fix="give them their old addresses; or run kbs backup FILE and kbs restore FILE, which re-forms etcd",
        )


def check_departure(healthy: int, voters: int) -> None:
    """The numbers are of the members that would stay."""
    if healthy <= voters // 2:
        what = f"etcd would lose quorum: only {healthy} of the {voters} members that stay are healthy"
        raise KbsError(what, fix="bring back the other masters, or remove the dead ones first; nothing was changed")


def survives_a_stop(healthy: int, voters: int) -> bool:
    """With one or two members no stop is survived, so it is announced and allowed, if all are well."""
    return healthy - 1 > voters // 2 or healthy == voters


def quorum_at_stake(healthy: int, voters: int, absent: str = "") -> KbsError:
    what = f"this change restarts etcd, which would lose quorum: only {healthy} of {voters} members are healthy"
    return QuorumAtStake(what, fix=f"bring back {absent or 'the other masters'} first")


def data_gone() -> KbsError:
    return KbsError(
        "these hosts belong to a cluster whose etcd data is gone",
        details=["an empty cluster under the same CA would make the nodes kill every pod, so nothing was changed"],
        fix=f"kbs restore FILE brings back a backup, or a snapshot from a master's {layout.SNAPSHOTS};"
        " kbs down and kbs up create an empty cluster",
    )


def outages(record: Record, hosts: Sequence[HostPlan]) -> Iterator[str]:
    count = len(record.masters)
    if count <= 2 and any(disturbs(host, ETCD) for host in hosts):
        yield f"etcd has {count} of the 3 members that a restart without an outage takes: the API will pause"
    elif count == 1 and any(disturbs(host, API_SERVER) for host in hosts):
        yield "with one master, the API is away for some seconds while kube-apiserver restarts; pods keep running"


def describe_kept_changes(plan: Plan) -> str:
    """What the steps before the roll have changed, which no rollback reverts."""
    endpoints_by_action = {
        "added to the cluster, with this config": [host.member.endpoint for host in plan.hosts if host.joins],
        "repaired": [host.member.endpoint for host in plan.repairs if not host.joins],
        "reloaded with the new list of hosts": [host.member.endpoint for host in plan.hosts if host.rewire],
    }
    kept = [f"{action}: {', '.join(abridged(hosts))}" for action, hosts in endpoints_by_action.items() if hosts]
    return f"not rolled back are the hosts {'; '.join(kept)}" if kept else "no other host was changed"
