"""Founds etcd, adds members to it, and guards its quorum."""

import threading
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

from bootstrap.cluster.etcd import Etcdctl, Peer, initial_cluster, peer_url
from bootstrap.cluster.layout import ETCD_DATA
from bootstrap.cluster.record import Member, Record
from bootstrap.components.catalog import ETCD
from bootstrap.errors import KbsError
from bootstrap.events import Caution
from bootstrap.remote.fleet import Fleet, ticks
from bootstrap.remote.shell import Shell
from bootstrap.rollout.host import HostWork
from bootstrap.rollout.masters import Masters
from bootstrap.rollout.plan import has_etcd_data, quorum_at_stake, survives_a_stop
from bootstrap.templates import script

SEED = "/run/kbs/etcd-seed.env"

# etcd takes one learner at a time.
_joining = threading.Lock()


def seed(shell: Shell, members: Iterable[Member], state: str) -> None:
    """Lets an empty member start. The file is in /run, so that the leave ends with a reboot at the latest."""
    text = f"ETCD_INITIAL_CLUSTER={initial_cluster(members)}\nETCD_INITIAL_CLUSTER_STATE={state}\n"
    shell.run(script(TEXT=text) + f'mkdir -p /run/kbs && printf %s "$TEXT" >{SEED}', doing="prepare etcd")


def unseed(shell: Shell) -> None:
    shell.run(f"rm -f {SEED}", doing="finish etcd's start")


def must_join(work: HostWork, record: Record) -> bool:
    plan = work.plan
    sound = (
        (plan.established or record.restored) and has_etcd_data(plan.facts) and plan.member.etcd_name in record.voters
    )
    # A stopped member may have been removed from etcd by an interrupted kbs remove.
    may_be_removed = len(record.voters) > 1 and not (record.restored or plan.facts.units[ETCD.name].running)
    return not sound or may_be_removed or "learner" in plan.facts.units[ETCD.name].complaint


def join(work: HostWork, record: Record, masters: Masters, seconds: float) -> None:
    """Starts this master's etcd as a member of the running cluster. Each step can be taken again."""
    member, shell = work.plan.member, work.shell

    def find() -> tuple[Etcdctl, list[Peer], Peer | None]:
        etcdctl, peers = masters.etcd(seconds, without=member.etcd_name)
        return etcdctl, peers, next((peer for peer in peers if peer.url == peer_url(member)), None)

    def until(done: Callable[[Peer | None], bool], command: Callable[[Peer | None], tuple[str, ...]]) -> list[Peer]:
        """etcd refuses changes of membership until all members have been connected for some seconds."""
        said: list[str] = []
        for _ in ticks(seconds, 0.3):
            etcdctl, peers, own = find()
            if done(own):
                return peers
            said = etcdctl.attempt("member", *command(own)).last_words[-1:]
        raise KbsError("could not join etcd", where=shell.label, details=said, fix="kbs validate, then kbs up again")

    empty = not has_etcd_data(work.plan.facts)
    if not empty:
        # The others may need this member for their quorum.
        work.restart([ETCD] * (not work.plan.facts.units[ETCD.name].running), running=False)
        if member.etcd_name in record.voters and not work.still_ailing([ETCD], 5):
            return
    with _joining:
        if not empty and _is_removed(member, record, find()[1]):
            _set_data_aside(shell)
            empty = True
        if empty:
            shell.say("joining etcd")
            shell.attempt(f"systemctl stop {ETCD.name}")
            # A member that has lost its data has lost its votes too, so it must come back as a new one.
            until(lambda own: not (own and own.has_started), lambda own: ("remove", own.id if own else ""))
            peers = until(bool, lambda _: ("add", member.etcd_name, "--learner", f"--peer-urls={peer_url(member)}"))
            urls = {peer.url for peer in peers}
            seed(shell, (master for master in record.masters if peer_url(master) in urls), "existing")
            work.restart([ETCD], running=False)
        until(lambda own: bool(own and not own.learner), lambda own: ("promote", own.id) if own else ("list",))


def _is_removed(member: Member, record: Record, peers: Sequence[Peer]) -> bool:
    """`peers` must include every other voter, or they may be another etcd cluster's."""
    names = {peer.name for peer in peers}
    is_listed = member.etcd_name in names or any(peer.url == peer_url(member) for peer in peers)
    return not is_listed and set(record.voters) - {member.etcd_name} <= names


def _set_data_aside(shell: Shell) -> None:
    directory = f"{ETCD_DATA}/removed-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    shell.run(script("etcd/set-aside.sh", DATA=ETCD_DATA, ASIDE=directory), doing="move etcd's old data aside")
    shell.events(Caution(f"{shell.label} is no longer an etcd member and rejoins; its old data is in {directory}"))


def update_peer_urls(record: Record, masters: Masters, seconds: float) -> None:
    """Give etcd the address of each master that has moved."""
    etcdctl, peers = masters.etcd(seconds)
    urls = {master.etcd_name: peer_url(master) for master in record.masters}
    for peer in peers:
        if (url := urls.get(peer.name, peer.url)) != peer.url:
            etcdctl.shell.say(f"changing the peer URL of the etcd member {peer.name} to {url}")
            if not (result := etcdctl.attempt("member", "update", peer.id, f"--peer-urls={url}")).ok:
                what = f"could not change the peer URL of the etcd member {peer.name}"
                raise KbsError(what, where=etcdctl.shell.label, details=result.last_words, fix="run kbs up again")


def hand_over(shell: Shell) -> None:
    """A leader that is removed leaves the others with an election, in which writes fail."""
    etcdctl = Etcdctl(shell)
    if (status := etcdctl.status()) and status.leader == status.id:
        others = (peer for peer in etcdctl.peers() or () if peer.id != status.id and not peer.learner)
        any(etcdctl.attempt("move-leader", peer.id).ok for peer in others)


def leave(member: Member, masters: Masters, seconds: float) -> None:
    """`masters` are those that stay."""
    said: list[str] = []
    for _ in ticks(seconds, 0.3):
        etcdctl, peers = masters.etcd(seconds)
        if not (own := next((peer for peer in peers if peer.url == peer_url(member)), None)):
            return
        said = etcdctl.attempt("member", "remove", own.id).last_words[-1:]
    raise KbsError("could not leave etcd", where=member.endpoint, details=said, fix="kbs validate, then try again")


def guard_quorum(fleet: Fleet, masters: Masters, member: Member) -> None:
    """Refuses to let `member` stop if it is healthy and the others cannot do without it. Asks etcd itself, now."""
    answers = fleet.attempt_each(lambda shell: Etcdctl(shell).peers(), (shells := masters.shells).values())
    healthy = {name: peers for name, peers in zip(shells, answers, strict=True) if isinstance(peers, list)}
    if member.etcd_name in healthy:
        voters = sum(not peer.learner for peer in healthy[member.etcd_name])
        if not survives_a_stop(len(healthy), voters):
            raise quorum_at_stake(len(healthy), voters)
