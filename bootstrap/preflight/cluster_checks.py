"""The checks that look at all hosts together, or ask them something more."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from bootstrap.cluster import layout
from bootstrap.errors import KbsError
from bootstrap.preflight.reach import reach
from bootstrap.preflight.subject import Subject
from bootstrap.preflight.trial import libraries
from bootstrap.remote.fleet import Fleet
from bootstrap.templates import script

Errors = Iterator[KbsError]
ClusterCheck = Callable[[Sequence[Subject], Fleet], Errors]


def names(hosts: Sequence[Subject], fleet: Fleet) -> Errors:
    pairs = [(member.name, member.endpoint) for host in hosts[:1] for member in host.members]
    return _clashes(pairs, "node name", "rename those that are not in the cluster yet: hostnamectl set-hostname NAME")


def machine_ids(hosts: Sequence[Subject], fleet: Fleet) -> Errors:
    pairs = [(host.facts.machine_id, host.member.endpoint) for host in hosts if host.facts.machine_id]
    # systemd-machine-id-setup would take the id from D-Bus's copy.
    fix = "on all but one: rm -f /etc/machine-id /var/lib/dbus/machine-id; systemd-machine-id-setup; reboot"
    return _clashes(pairs, "machine id", fix)


def _clashes(pairs: Iterable[tuple[str, str]], what: str, fix: str) -> Errors:
    holders = defaultdict(list)
    for value, endpoint in pairs:
        holders[value].append(endpoint)
    for value, endpoints in holders.items():
        if len(endpoints) > 1:
            yield KbsError(f"share the {what} {value}", where=", ".join(endpoints), fix=fix)


def firewall(hosts: Sequence[Subject], fleet: Fleet) -> Errors:
    """For hosts in their first rollout. Whether the others reload shows only in the plan."""
    fresh = [host for host in hosts if host.facts.firewalld_runs and layout.PROVEN not in host.facts.present]
    return lost_in_reload([host.member.endpoint for host in fresh], fleet)


def lost_in_reload(endpoints: Iterable[str], fleet: Fleet) -> Errors:
    """A reload makes firewalld forget whatever was never made permanent."""

    def compare(endpoint: str) -> None:
        if lost := fleet.shells[endpoint].run(script("checks/firewall-runtime.sh"), doing="ask firewalld"):
            what = f"reloading firewalld would lose what is not permanent: {', '.join(lost.splitlines())}"
            raise KbsError(what, where=endpoint, fix="firewall-cmd --runtime-to-permanent")

    return (error for error in fleet.attempt_each(compare, list(endpoints)) if error)


CLUSTER_CHECKS = (libraries, names, machine_ids, firewall, reach)
