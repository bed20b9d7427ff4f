"""Runs every check on every host, and gathers all that they find."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError, abridged
from bootstrap.events import Caution
from bootstrap.preflight.cluster_checks import CLUSTER_CHECKS, ClusterCheck, Errors, firewall, lost_in_reload
from bootstrap.preflight.host_checks import HOST_CHECKS
from bootstrap.preflight.remnants import find_blocker
from bootstrap.preflight.subject import Advisory, Subject
from bootstrap.remote.fleet import Fleet


def name_of(check: Callable[..., object]) -> str:
    return check.__name__.replace("_", "-")


NAMES = (*HOST_CHECKS, *map(name_of, CLUSTER_CHECKS))


def check_facts(host: Subject) -> list[KbsError]:
    return [
        KbsError(f"{finding[0]} [{name}]", where=host.member.endpoint, fix=finding[1])
        for name, finding in _list_findings(host)
        if not isinstance(finding, Advisory)
    ]


def check_hosts(settings: Settings, hosts: Sequence[Subject]) -> list[KbsError]:
    blockers = [(host, blocker) for host in hosts if (blocker := _get_blocker(host))]
    errors = _merge_findings((host, "leftovers", blocker) for host, blocker in blockers)
    errors += [*check_facts(host) for host in hosts]
    fix, unknown = f"choose from {', '.join(NAMES)}", sorted(set(settings.skip_checks) - {*NAMES})
    return errors + [KbsError(f"no check is named {name}", where="SKIP_CHECKS", fix=fix) for name in unknown]


def list_warnings(hosts: Sequence[Subject]) -> list[KbsError]:
    findings = ((host, name, finding) for host in hosts for name, finding in _list_findings(host))
    return _merge_findings(item for item in findings if isinstance(item[2], Advisory))


def check_cluster(
    settings: Settings, hosts: Sequence[Subject], fleet: Fleet, checks: Sequence[ClusterCheck] | None = None
) -> list[KbsError]:
    """Without `checks`, runs all of them, and emits the warnings of the host checks."""
    if checks is None:
        checks = CLUSTER_CHECKS
        for warning in list_warnings(hosts):
            fleet.events(Caution(f"{warning.where}: {warning.what}; next: {warning.fix}"))
    hosts = [host for host in hosts if not _get_blocker(host)]
    return [*_unless_skipped(settings, check, partial(check, hosts, fleet)) for check in checks]


def check_reload(settings: Settings, endpoints: Iterable[str], fleet: Fleet) -> list[KbsError]:
    return _unless_skipped(settings, firewall, partial(lost_in_reload, endpoints, fleet))


def _get_blocker(host: Subject) -> tuple[str, str] | None:
    return None if "leftovers" in host.settings.skip_checks else find_blocker(host)


def _list_findings(host: Subject) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each finding with the name of its check. A host with a blocker has no others."""
    if not _get_blocker(host):
        for name, check in HOST_CHECKS.items():
            if name not in host.settings.skip_checks:
                yield from ((name, finding) for finding in check(host))


def _merge_findings(findings: Iterable[tuple[Subject, str, tuple[str, str]]]) -> list[KbsError]:
    """One error for all hosts with the same finding."""
    endpoints = defaultdict(list)
    for host, name, (what, fix) in findings:
        endpoints[f"{what} [{name}]", fix].append(host.member.endpoint)
    return [KbsError(what, where=", ".join(abridged(some)), fix=fix) for (what, fix), some in endpoints.items()]


def _unless_skipped(settings: Settings, check: ClusterCheck, run: Callable[[], Errors]) -> list[KbsError]:
    name = name_of(check)
    errors = () if name in settings.skip_checks else run()
    return [KbsError(f"{e.what} [{name}]", where=e.where, details=e.details, fix=e.fix) for e in errors]
