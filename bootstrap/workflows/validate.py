"""`kbs validate`: runs the checks in dependency order, so that a cause is reported before its consequences."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from bootstrap.cluster import objects
from bootstrap.cluster.etcd import Etcdctl
from bootstrap.cluster.kubectl import ApiError, Kubectl
from bootstrap.cluster.record import Record
from bootstrap.cluster.write_check import WriteCheck, check_api_write
from bootstrap.components.catalog import ETCD
from bootstrap.components.membership import as_recorded
from bootstrap.events import Caution
from bootstrap.remote.units import last_log_lines
from bootstrap.workflows.certs import WITH_CERTIFICATES, inventory
from bootstrap.workflows.survey import Run, Survey, serves_api, survey
from bootstrap.workflows.validation import control_plane, hosts, network, nodes
from bootstrap.workflows.validation.report import Check as Check
from bootstrap.workflows.validation.report import Report as Report


def validate(run: Run) -> Report:
    with survey(run, run.settings.hosts, questions=WITH_CERTIFICATES) as state:
        record = state.existing_record()
        checks = tuple(_run_checks(replace(state, settings=as_recorded(run.settings, record)), record))
    for warning in (*check.warnings for check in checks):
        run.events(Caution(warning))
    return Report(checks)


def _run_checks(state: Survey, record: Record) -> Iterator[Check]:
    """Stops at a broken etcd, API or set of nodes, since each later check would only time out."""
    certificates = list(inventory(state))
    invalid_certificate_hosts = hosts.find_invalid_certificate_hosts(state, certificates)
    yield hosts.check_hosts(state, record)
    yield hosts.check_certificates(certificates)
    yield hosts.check_units(state, record, invalid_certificate_hosts, partial(_read_log, state))
    yield (etcd := _run_etcd_check(state, record, invalid_certificate_hosts))
    if not etcd.usable:
        return
    yield (api_servers := control_plane.check_api_servers(state, record, _try_writes(state)))
    if api_servers.usable:
        yield control_plane.check_advertised_address(state, record)
        yield from _run_api_checks(state, record)


def _run_api_checks(state: Survey, record: Record) -> Iterator[Check]:
    masters, settings = state.masters(state.members), state.settings

    def run_check(name: str, check: Callable[[Kubectl], Check]) -> Check:
        """A failed request fails one check and not the whole report."""
        try:
            return masters.ask(check, 0)
        except ApiError as error:
            return _describe_failed_request(name, error)

    yield run_check("controllers", partial(control_plane.check_controllers, state))
    try:
        live = masters.ask(objects.read, 0)
    except ApiError as error:
        yield replace(_describe_failed_request("nodes", error), usable=False)
        return
    yield (node_check := nodes.check_nodes(state, record, live, partial(_read_log, state)))
    if not node_check.usable:
        return
    if settings.enable_dns:
        yield run_check("DNS", partial(network.check_dns, state, record, live))
    yield run_check("Services", partial(network.check_services, state))
    yield run_check("data path", partial(network.check_data_path, state, record, live))


def _describe_failed_request(name: str, error: ApiError) -> Check:
    fix = "see journalctl -u kube-apiserver there"
    return Check(name, "not checked", (ApiError(error.what, where=error.where, details=error.details, fix=fix),))


def _read_log(state: Survey, endpoint: str, unit: str) -> list[str]:
    return last_log_lines(state.fleet.shells[endpoint], unit)


def _run_etcd_check(state: Survey, record: Record, invalid_certificate_hosts: Collection[str]) -> Check:
    units = {endpoint: state.facts[endpoint].units for endpoint in control_plane.list_reached_masters(state)}
    healthy = [endpoint for endpoint in units if not ETCD.complaint(units[endpoint])]
    # An unhealthy member may still report the alarm that explains it.
    others = [e for e in units if units[e][ETCD.name].running and e not in {*healthy, *invalid_certificate_hosts}]
    clients = {endpoint: Etcdctl(state.fleet.shells[endpoint]) for endpoint in healthy + others}
    results = state.fleet.each(Etcdctl.status, clients.values())
    statuses = {endpoint: status for endpoint, status in zip(clients, results, strict=True) if status}
    peers = clients[healthy[0]].peers() if healthy else None
    return control_plane.check_etcd(state, record, statuses, peers, invalid_certificate_hosts)


def _try_writes(state: Survey) -> dict[str, WriteCheck]:
    endpoints = [e for e in control_plane.list_reached_masters(state) if serves_api(state.facts[e])]
    results = state.fleet.attempt_each(
        lambda endpoint: check_api_write(Kubectl(state.fleet.shells[endpoint]), state.members[endpoint].name), endpoints
    )
    return {
        endpoint: result if isinstance(result, WriteCheck) else WriteCheck(result.what)
        for endpoint, result in zip(endpoints, results, strict=True)
    }
