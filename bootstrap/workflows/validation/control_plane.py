"""Checks of etcd, the API servers, the address at which they are advertised, and the controllers."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from bootstrap.cluster import health, layout
from bootstrap.cluster.admission_errors import suggest_fix
from bootstrap.cluster.api_address import check_api_address
from bootstrap.cluster.etcd import Peer, Status, peer_url, quota, troubles
from bootstrap.cluster.kubectl import Kubectl
from bootstrap.cluster.record import Record
from bootstrap.cluster.write_check import WriteCheck, find_regression
from bootstrap.components.catalog import ETCD
from bootstrap.components.model import advertise_address
from bootstrap.errors import KbsError
from bootstrap.rollout.plan import IF_GONE, has_etcd_data
from bootstrap.workflows.survey import Survey, serves_api
from bootstrap.workflows.validation.hosts import get_labels, get_reached_members, list_unchecked_members
from bootstrap.workflows.validation.report import Check, Consequence

# Longer than any lease lasts.
LEADER_TIMEOUT_SECONDS = 60


def list_reached_masters(state: Survey) -> list[str]:
    return [endpoint for endpoint, member in get_reached_members(state).items() if member.master]


def _describe_unchecked_masters(state: Survey, record: Record) -> list[KbsError]:
    masters = (member for member in list_unchecked_members(state, record) if member.master)
    return [Consequence("not checked", "hosts", master.endpoint) for master in masters]


def check_etcd(
    state: Survey,
    record: Record,
    statuses: Mapping[str, Status],
    peers: Sequence[Peer] | None,
    invalid_certificate_hosts: Collection[str],
) -> Check:
    """`statuses` are by endpoint. `peers` is etcd's member list, or None if no member gave one."""
    masters, labels = list_reached_masters(state), get_labels(state)
    # A member passes its unit's check only with a quorum behind it.
    unhealthy = [endpoint for endpoint in masters if ETCD.complaint(state.facts[endpoint].units)]
    healthy_count = len(masters) - len(unhealthy)
    summary = f"{healthy_count} of {len(record.masters)} members healthy"
    quota_bytes = quota(state.settings.extra_args.get(ETCD.name, ()))
    # Every member reports the alarms of all.
    by_message = {
        message: KbsError(message, where=labels[endpoint], fix=fix)
        for endpoint, status in statuses.items()
        for message, fix in troubles(status, quota_bytes)
    }
    problems = list(by_message.values())
    if not healthy_count:
        # With the alarm CORRUPT, members have a quorum and refuse reads.
        if not any(set(status.alarms) - {"NOSPACE"} for status in statuses.values()):
            problems.insert(0, _describe_lost_quorum(state, record, invalid_certificate_hosts))
        return Check("etcd", summary, tuple(problems), usable=False)
    if is_split := len({status.cluster for status in statuses.values()}) > 1:
        problems.append(KbsError("the masters serve different etcd clusters", fix="kbs restore FILE"))
    elif peers:
        problems += _compare_members(record, peers)
    problems += [Consequence("its member is not healthy", "units", labels[endpoint]) for endpoint in unhealthy]
    problems += _describe_unchecked_masters(state, record)
    size = max((status.size for status in statuses.values()), default=0)
    return Check("etcd", f"{summary}, {size >> 20} of {quota_bytes >> 20} MiB used", tuple(problems), not is_split)


def _describe_lost_quorum(state: Survey, record: Record, invalid_certificate_hosts: Collection[str]) -> KbsError:
    """Advises a restore only if too few members have their data or can be reached."""
    what = f"etcd has no quorum, which requires {record.quorum} of {len(record.voters)} members"
    with_data = [endpoint for endpoint in list_reached_masters(state) if has_etcd_data(state.facts[endpoint])]
    if len(with_data) >= record.quorum:
        if any(endpoint in invalid_certificate_hosts for endpoint in with_data):
            return Consequence(what, "certificates")
        if sum(state.facts[endpoint].units[ETCD.name].running for endpoint in with_data) < record.quorum:
            return KbsError(what, fix="kbs up starts the stopped members")
        fix = f"see the members' logs under units, and check that they reach each other on port {layout.ETCD_PEER_PORT}"
        return KbsError(what, fix=fix)
    absent = [member.endpoint for member in list_unchecked_members(state, record) if member.master]
    if len(with_data) + len(absent) >= record.quorum:
        return KbsError(what, fix=f"bring back {', '.join(absent)}, then run kbs up; {IF_GONE}")
    details = [f"{len(with_data)} of the reached masters have data in {layout.ETCD_DATA}"]
    return KbsError(what, details=details, fix="mount that directory if it is on another disk, or kbs restore FILE")


def _compare_members(record: Record, peers: Sequence[Peer]) -> Iterator[KbsError]:
    masters = {peer_url(master): master for master in record.masters}
    for peer in peers:
        if peer.url not in masters:
            fix = f"on a master, run: {layout.ETCDCTL} member remove {peer.id}"
            yield KbsError(f"etcd has the member {peer.url}, which is not a master of this cluster", fix=fix)
    voters = {peer.url for peer in peers if not peer.learner}
    for url, master in masters.items():
        if url not in voters:
            yield KbsError("is not a voting member of etcd", where=master.endpoint, fix="kbs up")


def check_api_servers(state: Survey, record: Record, writes: Mapping[str, WriteCheck]) -> Check:
    """`writes` are by the endpoint of each master whose etcd and API server units are healthy."""
    labels, working_count = get_labels(state), 0
    problems: list[KbsError] = []
    webhooks: dict[str | None, KbsError] = {}
    warnings: list[str] = []
    for endpoint in list_reached_masters(state):
        if endpoint not in writes:
            problems.append(Consequence("its API server or etcd member is not healthy", "units", labels[endpoint]))
        elif (error := find_regression(None, write := writes[endpoint])) is None:
            working_count += 1
            for request, rejection in write.rejections.items():
                if rejection.cause == "unreachable":
                    what = f"{rejection.source} does not answer, so {request} is rejected"
                    problem = KbsError(what, details=[rejection.message], fix=suggest_fix(rejection) or "")
                    webhooks.setdefault(rejection.source, problem)
            denials = {request: each for request, each in write.rejections.items() if each.cause == "denied"}
            warnings += WriteCheck(rejections=denials).warnings
        elif "database space" in error:
            problems.append(Consequence("etcd refuses writes", "etcd", labels[endpoint]))
        else:
            fix = "see journalctl -u kube-apiserver there; if a setting is the cause, correct it and run kbs up"
            problems.append(KbsError(f"on kube-apiserver, {error}", where=labels[endpoint], fix=fix))
    problems = [*webhooks.values(), *problems, *_describe_unchecked_masters(state, record)]
    summary = f"{working_count} of {len(record.masters)} take writes"
    return Check("API servers", summary, tuple(problems), working_count > 0, tuple(dict.fromkeys(warnings)))


def check_advertised_address(state: Survey, record: Record) -> Check:
    """Requires a master that serves the API."""
    address = advertise_address(state.settings, record)
    serving = [endpoint for endpoint in list_reached_masters(state) if serves_api(state.facts[endpoint])]
    failed = set(record.masters) - {state.members[endpoint] for endpoint in serving}
    error: KbsError | None
    if any(address in (master.dialed, master.address) for master in failed):
        error = Consequence("the server of the admin kubeconfig's default context is down", "API servers")
    else:
        ca_pem = state.facts[serving[0]].files.get(f"{layout.CERTS}/ca.crt", "").encode()
        error = check_api_address(address, ca_pem, [state.fleet.shells[endpoint] for endpoint in serving])
    return Check("API address", f"https://{address}:{layout.API_PORT}", (error,) if error else ())


def check_controllers(state: Survey, kubectl: Kubectl) -> Check:
    renewed = health.renewals(kubectl, "kube-system")
    now = datetime.now(UTC).timestamp() + min(facts.clock_ahead for facts in state.facts.values())
    names = ("kube-controller-manager", "kube-scheduler")
    problems = tuple(
        KbsError(f"no {name} is the leader", fix=f"journalctl -u {name} on the masters")
        if any(state.facts[endpoint].units[name].running for endpoint in list_reached_masters(state))
        else Consequence(f"no {name} is the leader", "units")
        for name in names
        if now - renewed.get(name, 0) > LEADER_TIMEOUT_SECONDS
    )
    return Check("controllers", f"{len(names) - len(problems)} of {len(names)} have a leader", problems, not problems)
