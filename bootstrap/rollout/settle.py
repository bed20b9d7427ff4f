"""The end of a rollout: mends the cluster's objects, and waits until nodes are Ready and DNS answers."""

from collections.abc import Collection, Sequence

from bootstrap.cluster import data_path, health, manifests, objects
from bootstrap.cluster.data_path import lookup_script
from bootstrap.cluster.kubectl import Kubectl
from bootstrap.cluster.objects import Live
from bootstrap.components.addons import DNS_DEPLOYMENT, DNS_PODS
from bootstrap.components.catalog import KUBELET
from bootstrap.errors import KbsError, raise_all
from bootstrap.events import WHOLE, Step
from bootstrap.remote.fleet import Fleet, ticks
from bootstrap.rollout.gates import node_failure
from bootstrap.rollout.host import HostWork
from bootstrap.rollout.masters import API_SECONDS, Masters
from bootstrap.rollout.plan import Plan

# Short, because a shell that is watching cannot notice that its run has died.
WATCH = "--timeout=3s"


def settle(
    plan: Plan, fleet: Fleet, masters: Masters, works: Sequence[HostWork], unchecked: Collection[HostWork]
) -> None:
    """`unchecked` are the changed hosts whose pod network was not checked before the commit."""
    settings = plan.cluster.settings
    has_network = settings.network_plugin != "none"
    needs_dns = plan.whole and settings.enable_dns and has_network

    def mend(kubectl: Kubectl) -> Live:
        live = objects.read(kubectl)
        if not (changes := plan.object_changes(live)):
            return live
        fleet.events(Step(WHOLE, f"updating {', '.join(objects.title(change.wanted) for change in changes[:3])}"))
        objects.carry_out(kubectl, changes)
        return objects.read(kubectl)

    def complaints(live: Live) -> tuple[dict[HostWork, str], str]:
        nodes = {work: health.node_complaint(live.nodes.get(work.plan.member.name), has_network) for work in works}
        dns = health.deployment_complaint(live.others.get(DNS_DEPLOYMENT), plan.creates) if needs_dns else ""
        return {work: complaint for work, complaint in nodes.items() if complaint}, dns

    live = plan.live if plan.live and not plan.changes_anything else masters.ask(mend, API_SECONDS)
    if plan.manifests:
        fleet.events(Step(WHOLE, f"applying {len(plan.manifests)} objects of MANIFESTS_DIR"))
        # Tried again, as a kind is served only a moment after its definition is applied.
        masters.ask(lambda kubectl: manifests.carry_out(kubectl, plan.manifests), API_SECONDS)
    if any(complaints(live)):
        fleet.events(Step(WHOLE, "waiting for the nodes" + " and DNS" * needs_dns))
    for _ in ticks(settings.timeout, 0.05):
        nodes, dns = complaints(live)
        if not (nodes or dns):
            break
        if dns:
            watch = ["rollout", "status", "--namespace=kube-system", "deployment/coredns", WATCH]
        else:
            state = "--for=condition=Ready" if has_network else "--for=jsonpath={.status.nodeInfo.kubeletVersion}"
            watch = ["wait", state, f"node/{next(iter(nodes)).plan.member.name}", WATCH]
        masters.ask(lambda kubectl: kubectl.attempt(*watch), 0)  # noqa: B023
        live = masters.ask(objects.read, API_SECONDS)
    nodes, dns = complaints(live)
    raise_all([node_failure(work, f"after {settings.timeout} s, {what}") for work, what in nodes.items()])
    if dns:
        troubles = masters.ask(lambda kubectl: health.pod_troubles(kubectl, DNS_PODS), API_SECONDS)
        fix = "if its image cannot be pulled, set DNS_IMAGE or DOWNLOAD_SOURCE; then run kbs up again"
        raise KbsError(f"CoreDNS is not up after {settings.timeout} s: {dns}", details=troubles, fix=fix)
    is_pending = plan.cluster.record.verification_pending
    if needs_dns and (changed := [work for work in works if is_pending or not work.plan.idle]):
        fleet.events(Step(WHOLE, "asking DNS from each host"))
        fleet.each(_await_dns, changed)
    if has_network:
        _check_new_pods(plan, fleet, live, [w for w in works if w in unchecked or _needs_test_pod(plan, w)], works)


def _needs_test_pod(plan: Plan, work: HostWork) -> bool:
    """At creation CoreDNS's own pods prove the network, unless the user's kubelet settings give pods another DNS."""
    cluster = plan.cluster
    has_custom_kubelet = bool(cluster.kubelet_overrides or cluster.settings.extra_args.get(KUBELET.name))
    return cluster.record.verification_pending or (work.plan.joins and (plan.established or has_custom_kubelet))


def _check_new_pods(
    plan: Plan, fleet: Fleet, live: Live, checked: Sequence[HostWork], works: Sequence[HostWork]
) -> None:
    if not checked:
        return
    fleet.events(Step(WHOLE, "checking the pod network"))
    peers = [work for work in works if work not in checked][:1] if len(checked) == 1 else []
    targets = [
        data_path.Target(work.shell, plan.cluster.images.pause, live.nodes[work.member.name])
        for work in (*checked, *peers)
    ]
    settings, has_dns = plan.cluster.settings, not health.deployment_complaint(live.others.get(DNS_DEPLOYMENT))
    _, errors = data_path.check(fleet, targets, settings, settings.timeout, has_dns)
    # The peer's own faults are not this run's.
    raise_all([error for error in errors if error.where not in {peer.shell.label for peer in peers}])


def _await_dns(work: HostWork) -> None:
    settings = work.plan.desired.site.settings
    if not any(work.shell.attempt(lookup_script(settings)).ok for _ in ticks(settings.timeout, 0.1)):
        what = f"gets no answer from the cluster's DNS at {settings.dns_server_ip}, though CoreDNS is ready"
        fix = f"{data_path.get_network_advice(settings)}; then run kbs up"
        raise KbsError(what, where=work.shell.label, fix=fix)
