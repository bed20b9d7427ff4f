"""Checks of what pods get from the network: the data path, DNS, Service addresses and NetworkPolicy."""

import json
from collections.abc import Sequence
from dataclasses import replace
from ipaddress import IPv4Network, ip_network

from bootstrap.cluster import data_path, health
from bootstrap.cluster.kubectl import Kubectl
from bootstrap.cluster.objects import Live
from bootstrap.cluster.record import Record
from bootstrap.components import admission
from bootstrap.components.addons import DNS_CONFIG_MAP, DNS_DEPLOYMENT, DNS_PODS
from bootstrap.components.dns import find_resolver_problem, plan_dns_upstream
from bootstrap.components.kubelet_config import read_kubelet_overrides
from bootstrap.components.model import Cluster
from bootstrap.errors import KbsError, abridged
from bootstrap.workflows.supply import image_names
from bootstrap.workflows.survey import Survey
from bootstrap.workflows.validation.hosts import find_failed_units, get_labels, get_reached_members
from bootstrap.workflows.validation.report import Check, Consequence

NETWORKING_API = "/apis/networking.k8s.io/v1"
MAX_SERVICE_RANGE_USAGE = 0.9
_SUGGESTED_RANGES = (*IPv4Network("10.96.0.0/12").subnets(4), *IPv4Network("172.24.0.0/13").subnets(3))


def check_data_path(state: Survey, record: Record, live: Live, kubectl: Kubectl) -> Check:
    warnings = _find_unenforced_policies(state.settings.network_plugin, kubectl)
    return replace(_run_test_pods(state, record, live), warnings=warnings)


def _run_test_pods(state: Survey, record: Record, live: Live) -> Check:
    settings, failed_units = state.settings, find_failed_units(state, record)
    pause_image = image_names(settings, record.software.images).pause
    testable = {
        endpoint: member
        for endpoint, member in get_reached_members(state).items()
        if endpoint not in failed_units and not health.node_complaint(live.nodes.get(member.name))
    }
    tested_names = {member.name for member in testable.values()}
    names = [member.name for member in record.members if member.name not in tested_names]
    skipped = [Consequence(f"not tried on {', '.join(abridged(names))}", "the checks above")] if names else []
    if not testable:
        return Check("data path", "no healthy host to try it on", tuple(skipped), usable=False)
    targets = [data_path.Target(state.fleet.shells[e], pause_image, live.nodes[m.name]) for e, m in testable.items()]
    tried_count, problems = data_path.check(state.fleet, targets, settings)
    if not tried_count:
        error = KbsError("no host has room for a test pod", fix="add a node, or raise maxPods in KUBELET_CONFIG_FILE")
        return Check("data path", "not tried", (error, *skipped))
    parts = [*(["pod to pod"] if tried_count > 1 else []), "a Service", *(["DNS"] if settings.enable_dns else [])]
    working_count, full_count = tried_count - len(problems), len(targets) - tried_count
    summary = f"{', '.join(parts)}: from {working_count} of {len(record.members) - full_count} hosts"
    summary += f"; {full_count} more had no room for a test pod" if full_count else ""
    return Check("data path", summary, (*problems, *skipped), working_count > 0)


def check_dns(state: Survey, record: Record, live: Live, kubectl: Kubectl) -> Check:
    deployment = live.others.get(DNS_DEPLOYMENT)
    if deployment is None or DNS_CONFIG_MAP not in live.others:
        return Check("DNS", "not installed", (KbsError("CoreDNS's Deployment or ConfigMap is missing", fix="kbs up"),))
    problems, warnings = find_dns_upstream_problems(state, record, live)
    if error := health.deployment_complaint(deployment):
        fix = "kbs up" if not deployment["spec"]["replicas"] else "fix the cause above, then run kbs up"
        problems.insert(0, KbsError(f"CoreDNS: {error}", details=health.pod_troubles(kubectl, DNS_PODS), fix=fix))
    elif error := health.deployment_complaint(deployment, all_replicas=True):
        # Lookups work, and this is the normal state while a pod starts.
        warnings.append(f"CoreDNS: {error}")
    summary = "CoreDNS is not ready" if health.deployment_complaint(deployment) else "CoreDNS is ready"
    return Check("DNS", summary, tuple(problems), warnings=tuple(warnings))


def find_dns_upstream_problems(state: Survey, record: Record, live: Live) -> tuple[list[KbsError], list[str]]:
    """Returns the problems and the warnings of a CoreDNS that forwards no query."""
    if "forward " in live.others[DNS_CONFIG_MAP].get("data", {}).get("Corefile", ""):
        return [], []
    what = "CoreDNS has no upstream, so pods cannot resolve names outside the cluster"
    settings, software = state.settings, record.software
    plugins = admission.resolve(settings, software.plugins, software.versions.kubernetes)
    overrides = read_kubelet_overrides(settings, software.versions.kubernetes)
    cluster = Cluster(settings, record, software.images, plugins, kubelet_overrides=overrides)
    if plan_dns_upstream(cluster, state.facts, live).forwards:
        return [KbsError(what, fix="kbs up")], []
    labels = get_labels(state)
    causes = {endpoint: find_resolver_problem(facts, settings) for endpoint, facts in state.facts.items()}
    # A network with no nameserver, or a kubelet that is told to use none, is a choice.
    if all(cause is None or cause.endswith("lists no nameserver") for cause in causes.values()):
        return [], [what]
    details = abridged([f"{labels[endpoint]}: {cause}" for endpoint, cause in causes.items() if cause], 3)
    fix = "put a nameserver that pods can reach in a host's /etc/resolv.conf, then run kbs up"
    return [KbsError(what, details=details, fix=fix)], []


def check_services(state: Survey, kubectl: Kubectl) -> Check:
    service_cidrs = kubectl.items(f"{NETWORKING_API}/servicecidrs")
    texts = [*item["spec"]["cidrs"] for item in service_cidrs if "deletionTimestamp" not in item["metadata"]]
    ranges = [network for network in map(ip_network, texts) if isinstance(network, IPv4Network)]
    page = json.loads(kubectl.run("get", "--raw", f"{NETWORKING_API}/ipaddresses?limit=1", doing="count the Services"))
    used_count = len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
    return check_service_range(state, ranges or [state.settings.service_range], used_count)


def check_service_range(state: Survey, ranges: Sequence[IPv4Network], used_count: int) -> Check:
    outermost = {each for each in ranges if not any(each != other and each.subnet_of(other) for other in ranges)}
    # The first and the last address of a range are never allocated.
    capacity = sum(network.num_addresses - 2 for network in outermost)
    summary, warnings = f"{used_count} of {capacity} addresses used", _find_unrouted_ranges(state, sorted(outermost))
    if used_count < capacity * MAX_SERVICE_RANGE_USAGE:
        return Check("Services", summary, warnings=warnings)
    level = "full, so no Service can get an address" if used_count >= capacity else "nearly full"
    what = f"the Service range {', '.join(map(str, sorted(outermost)))} is {level}"
    return Check("Services", summary, (KbsError(what, fix=_suggest_service_cidr(state, ranges)),), warnings=warnings)


def _suggest_service_cidr(state: Survey, ranges: Sequence[IPv4Network]) -> str:
    routed = {route.network for facts in state.facts.values() for route in facts.routes if route.network.prefixlen}
    taken = {*ranges, state.settings.pod_range, *routed}
    free = next((each for each in _SUGGESTED_RANGES if not any(map(each.overlaps, taken))), None)
    name = f"services-{free.network_address}".replace(".", "-") if free else "more-services"
    manifest = {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "ServiceCIDR",
        "metadata": {"name": name},
        "spec": {"cidrs": [str(free or "RANGE")]},
    }
    return f"add a range that your network does not use: echo '{json.dumps(manifest)}' | kubectl create -f -"


def _find_unrouted_ranges(state: Survey, ranges: Sequence[IPv4Network]) -> tuple[str, ...]:
    """kbs routes only SERVICE_CLUSTER_IP_RANGE. Pods reach an added range in any case, but a host needs some route."""
    labels, warnings = get_labels(state), []
    for network in ranges:
        unrouted = [
            labels[endpoint]
            for endpoint, facts in state.facts.items()
            if not any(network.subnet_of(route.network) for route in facts.routes)
        ]
        if unrouted and network != state.settings.service_range:
            hosts = ", ".join(abridged(unrouted, 3))
            warnings.append(f"{hosts}: no route to the ServiceCIDR {network}, so host-network pods cannot reach it")
    return tuple(warnings)


def _find_unenforced_policies(network_plugin: str, kubectl: Kubectl) -> tuple[str, ...]:
    """Returns a warning if NetworkPolicy objects exist and the pod network is one of kbs's, which enforce none."""
    policies = kubectl.items(f"{NETWORKING_API}/networkpolicies") if network_plugin != "none" else []
    names = [f"{policy['metadata']['namespace']}/{policy['metadata']['name']}" for policy in policies]
    what = f"NETWORK_PLUGIN={network_plugin} does not enforce NetworkPolicy objects"
    return (f"{what}: {', '.join(abridged(names, 3))}",) if names else ()
