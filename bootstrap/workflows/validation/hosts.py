"""Checks of the hosts themselves: their place in the cluster, their certificates and their units."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from bootstrap.cluster import layout
from bootstrap.cluster.record import Member, Record
from bootstrap.components.catalog import API_SERVER, ETCD, placed
from bootstrap.components.model import Component
from bootstrap.errors import KbsError, abridged
from bootstrap.workflows.certs import Listed
from bootstrap.workflows.prepare import check_finished
from bootstrap.workflows.survey import Survey, serves_api
from bootstrap.workflows.validation.report import Check, Consequence

_UNIT_FIX = "kbs up restores its files and starts it; if it fails again, fix the cause in its log"


def get_labels(state: Survey) -> dict[str, str]:
    """Returns how the config names each host, by endpoint."""
    return {host.endpoint: str(host) for host in state.settings.hosts}


def get_reached_members(state: Survey) -> dict[str, Member]:
    return {endpoint: member for endpoint, member in state.members.items() if endpoint in state.facts}


def list_unchecked_members(state: Survey, record: Record) -> list[Member]:
    """Returns the members that were not reached or are not in the config."""
    reached = set(get_reached_members(state).values())
    return [member for member in record.members if member not in reached]


def check_hosts(state: Survey, record: Record) -> Check:
    problems, labels = [*state.missed.values()], get_labels(state)
    configured = set(state.members.values())
    for member in record.members:
        if member not in configured:
            fix = f"add it to {'MASTERS' if member.master else 'NODES'}, or run kbs remove {member.endpoint}"
            problems.append(KbsError("is in the cluster but not in the config", where=member.endpoint, fix=fix))
    try:
        state.check_one_cluster()
    except KbsError as error:
        problems += error.causes()
    else:
        problems += [
            KbsError("is in the config, but not yet in the cluster", where=labels[endpoint], fix="kbs up")
            for endpoint in state.facts
            if endpoint not in state.members
        ]
    problems += _find_unfinished_operations(state, record)
    problems += [
        KbsError(f"{layout.RECORD} is damaged or missing", where=labels[endpoint], fix="kbs up")
        for endpoint in state.damaged_records
    ]
    return Check("hosts", f"{len(state.facts)} of {len(state.settings.hosts)} reached", tuple(problems))


def _find_unfinished_operations(state: Survey, record: Record) -> list[KbsError]:
    try:
        check_finished(record)
    except KbsError as error:
        # kbs up would be refused, and that command finishes the rest too.
        return [error]
    problems, labels = [], get_labels(state)
    for endpoint in get_reached_members(state):
        if layout.UNDO in state.facts[endpoint].present:
            what = "has uncommitted changes from a run that was interrupted or is in progress"
            problems.append(KbsError(what, where=labels[endpoint], fix="kbs up"))
        elif layout.PROVEN not in state.facts[endpoint].present:
            problems.append(KbsError("its installation is not complete", where=labels[endpoint], fix="kbs up"))
    if record.restored:
        problems.append(KbsError("the cluster has not been brought up since its restore", fix="kbs up"))
    elif record.verification_pending and not problems:
        problems.append(KbsError("the checks at the end of the last change have not passed", fix="kbs up"))
    return problems


def check_certificates(certificates: Sequence[Listed]) -> Check:
    """Reports the first certificate to expire on each host, and the first CA."""
    ordered = sorted(certificates, key=lambda each: (each.expires is not None, each.expires))
    earliest: dict[str | None, Listed] = {}
    for each in ordered:
        earliest.setdefault(None if each.authority else each.where, each)
    # No certificate can be renewed under an expired CA.
    if (ca := earliest.get(None)) and ca.state == "expired":
        earliest = {None: ca}
    problems, warnings = [], []
    for each in earliest.values():
        fix = "kbs certs rotate-ca" if each.authority else "kbs up"
        if each.state == "expiring":
            warnings.append(f"{each.where}: {each.file} expires on {each.expires:%Y-%m-%d}; {fix} renews it")
        elif each.state != "ok":
            what = f"expired at {each.expires:%Y-%m-%d %H:%M} UTC" if each.expires else "is not a certificate"
            problems.append(KbsError(f"{each.file} {what}", where=each.where, fix=fix))
    first = next((each for each in ordered if each.expires), None)
    tense = "expired" if first and first.state == "expired" else "expires"
    summary = f"the first {tense} on {first.expires:%Y-%m-%d}" if first else "none"
    return Check("certificates", summary, tuple(problems), warnings=tuple(warnings))


def find_invalid_certificate_hosts(state: Survey, certificates: Sequence[Listed]) -> set[str]:
    """Returns the endpoints of the hosts with an expired or unreadable certificate."""
    labels = {each.where for each in certificates if each.state in ("expired", "unreadable")}
    return {endpoint for endpoint, label in get_labels(state).items() if label in labels}


def find_failed_units(state: Survey, record: Record) -> dict[str, dict[Component, str]]:
    """Returns what is wrong with each unit that is not healthy, by the endpoint of each host that has one."""
    failed = {
        endpoint: {
            component: error
            for component in placed(state.settings, len(record.masters), member.master)
            if (error := component.complaint(state.facts[endpoint].units))
        }
        for endpoint, member in get_reached_members(state).items()
    }
    return {endpoint: units for endpoint, units in failed.items() if units}


def check_units(
    state: Survey, record: Record, invalid_certificate_hosts: Collection[str], read_log: Callable[[str, str], list[str]]
) -> Check:
    """`read_log(endpoint, unit)` returns log lines. It is called only for units whose failure has no other cause."""
    failed, labels = find_failed_units(state, record), get_labels(state)
    masters = [state.facts[endpoint] for endpoint, member in get_reached_members(state).items() if member.master]
    has_api = any(map(serves_api, masters))
    can_have_quorum = sum(facts.units[ETCD.name].running for facts in masters) >= record.quorum

    def find_cause(endpoint: str, component: Component) -> str | None:
        unit = state.facts[endpoint].units[component.name]
        if not unit.file and layout.PROVEN not in state.facts[endpoint].present:
            return "hosts"
        # A failing dependency makes a unit unhealthy or restart, but does not stop it.
        if unit.state.startswith("inactive"):
            return None
        needs_api = component.stage in ("control", "client")
        if endpoint in invalid_certificate_hosts and (needs_api or component.stage == "core"):
            return "certificates"
        if component is ETCD:
            return "etcd" if unit.running and not can_have_quorum else None
        if component is API_SERVER:
            return "etcd" if ETCD in failed[endpoint] else None
        if needs_api and not has_api:
            return "API servers" if any(not ETCD.complaint(facts.units) for facts in masters) else "etcd"
        return None

    def describe_host(endpoint: str) -> list[KbsError]:
        causes = {component: find_cause(endpoint, component) for component in failed[endpoint]}
        own_failures = [
            KbsError(f"{c.name} {error}", where=labels[endpoint], details=read_log(endpoint, c.name), fix=_UNIT_FIX)
            for c, error in failed[endpoint].items()
            if causes[c] is None
        ]
        return [*own_failures, *_summarize_consequences(causes, labels[endpoint])]

    problems = [*host_problems for host_problems in state.fleet.each(describe_host, failed)]
    if unchecked := [member.endpoint for member in list_unchecked_members(state, record)]:
        problems.append(Consequence(f"not checked on {', '.join(abridged(unchecked))}", "hosts"))
    problems.sort(key=lambda problem: isinstance(problem, Consequence))
    unit_count = sum(len(placed(state.settings, len(record.masters), member.master)) for member in record.members)
    checked = get_reached_members(state).values()
    checked_count = sum(len(placed(state.settings, len(record.masters), member.master)) for member in checked)
    healthy_count = checked_count - sum(map(len, failed.values()))
    return Check("units", f"{healthy_count} of {unit_count} healthy", tuple(problems))


def _summarize_consequences(causes: Mapping[Component, str | None], label: str) -> Iterator[Consequence]:
    for cause in dict.fromkeys(filter(None, causes.values())):
        names = [component.name for component in causes if causes[component] == cause]
        yield Consequence(f"not healthy: {', '.join(names)}", cause, label)
