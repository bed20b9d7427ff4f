"""Works out which cluster a backup becomes on the hosts that there are now."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bootstrap.cluster import layout
from bootstrap.cluster.record import Member, Record
from bootstrap.components.membership import cluster_address, recognise
from bootstrap.config.settings import Settings
from bootstrap.remote.facts import Facts

POD_BRIDGE = "cni0"


def surviving_members(
    settings: Settings, facts: Mapping[str, Facts], base: Record, on_hosts: bool
) -> tuple[Member, ...]:
    """Those that keep their identity. `on_hosts` tells whether `base` is the masters' record or the backup's."""
    recognised, masters = recognise(settings, facts, base.members), {host.endpoint for host in settings.masters}

    def fits(endpoint: str, member: Member) -> bool:
        if (seen := facts.get(endpoint)) is None or (on_hosts and layout.OWNER in seen.files):
            return True
        same = (seen.hostname.lower(), cluster_address(seen, settings)) == (member.name, member.address)
        return same and member.master <= (endpoint in masters)

    fitting = {member for endpoint, member in recognised.items() if fits(endpoint, member)}
    # A node that is merely missing from the config is never dropped, but a master must not be waited for.
    absent = {m for m in base.members if on_hosts and not m.master} - set(recognised.values())
    kept = [member for member in base.members if member in fitting | absent]
    for endpoint, seen in facts.items():
        # A node that joined after the backup keeps the subnet that its pods are on.
        subnet = next((str(own.interface.network) for own in seen.addresses if own.link == POD_BRIDGE), "")
        is_unrecorded = layout.OWNER in seen.files and recognised.get(endpoint) not in fitting
        if is_unrecorded and subnet and all(member.pod_subnet != subnet for member in kept):
            kept.append(Member(seen.hostname.lower(), cluster_address(seen, settings), subnet, endpoint, seen.dialed))
    return tuple(kept)


def list_retired(
    settings: Settings, facts: Mapping[str, Facts], base: Record, kept: Sequence[Member]
) -> tuple[Member, ...]:
    """The hosts of `base` that the restore drops without cleaning them. Their pod subnets stay reserved."""
    reached = {*seen.ip_addresses for seen in facts.values()}
    subnets = {member.pod_subnet for member in kept}
    dropped = [m for m in (*base.retired, *base.members) if m.address not in reached and m.pod_subnet not in subnets]
    # Reservations must not leave a configured host without a subnet.
    spare_count = settings.pod_range.num_addresses // 256 - len(kept) - len(facts.keys() - {m.endpoint for m in kept})
    return tuple(dropped[: max(0, spare_count)])


def with_all_voting(record: Record) -> Record:
    return replace(record, voters=tuple(master.etcd_name for master in record.masters))
