"""The Kubernetes objects that a cluster should have: its Nodes, access rules and add-ons."""

from collections.abc import Collection, Iterable

from bootstrap.cluster.kubectl import Object
from bootstrap.cluster.objects import CONTROL_PLANE, OWN_LABELS, OWN_TAINTS, managed
from bootstrap.cluster.record import Member
from bootstrap.components.model import Cluster
from bootstrap.components.node import taints
from bootstrap.components.yaml_files import load_documents
from bootstrap.config.nodes import Mark
from bootstrap.config.settings import Settings
from bootstrap.pki.vault import ADMIN_GROUP
from bootstrap.templates import render

DNS_DEPLOYMENT = "kube-system/deployment/coredns"
DNS_CONFIG_MAP = "kube-system/configmap/coredns"
DNS_PODS = "k8s-app=kube-dns"
DNS_REVISION = "kbs.io/resolver-revision"


def node_object(member: Member, settings: Settings) -> Object:
    labels = {"kubernetes.io/hostname": member.name, **({CONTROL_PLANE: ""} if member.master else {})}
    labels |= {mark.key: mark.value for mark in _marks(settings.node_labels, member)}
    own = {(mark.key, mark.effect): mark.value for mark in _marks(settings.node_taints, member)}
    all_taints = [taint for taint in taints(member) if (taint["key"], taint["effect"]) not in own] + [
        {"key": key, "effect": effect, **({"value": value} if value else {})} for (key, effect), value in own.items()
    ]
    # So that what leaves the config leaves the node, while what others put there stays.
    owned = {OWN_LABELS: ",".join(sorted(labels)), OWN_TAINTS: ",".join(sorted(t["key"] for t in all_taints))}
    metadata = {"name": member.name, "labels": labels, "annotations": owned}
    spec = {"podCIDR": member.pod_subnet, "podCIDRs": [member.pod_subnet], "taints": all_taints}
    # It counts only at creation, and spares kube-proxy the wait for its kubelet.
    status = {"addresses": [{"type": "InternalIP", "address": member.address}]}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status}


def _marks(marks: Iterable[Mark], member: Member) -> list[Mark]:
    """A host's own come last, and so win."""
    general = [mark for mark in marks if not mark.host and member.schedulable]
    return general + [mark for mark in marks if mark.host and mark.host.endpoint == member.endpoint]


def addon_objects(
    cluster: Cluster, forwards_dns: bool, excluded_nodes: Collection[str] = (), dns_revision: str | None = None
) -> list[Object]:
    """The arguments after `cluster` are the fields of `dns.DnsUpstream`."""
    settings = cluster.settings
    dns_hosts = [member for member in cluster.record.members if member.name not in excluded_nodes]
    untainted = sum(not _marks(settings.node_taints, member) for member in dns_hosts)
    # CoreDNS keeps off the user's tainted hosts, unless it would then have fewer than two.
    tolerated = sorted({mark.key for mark in settings.node_taints}) if untainted < 2 else []
    wanted = {"access": True, "coredns": settings.enable_dns, "headlamp": settings.enable_ui}
    corefile = render("coredns/Corefile", domain=settings.dns_domain, forwards=forwards_dns)
    values = {
        "cluster": cluster,
        "settings": settings,
        "admin_group": ADMIN_GROUP,
        "corefile": corefile,
        "tolerated": tolerated,
        "excluded_nodes": sorted(excluded_nodes),
        "dns_host_count": len(dns_hosts),
        "dns_annotations": {DNS_REVISION: dns_revision} if dns_revision else {},
    }
    manifests = (render(f"{name}/objects.yaml", **values) for name, on in wanted.items() if on)
    return [*map(managed, load_documents(manifest)) for manifest in manifests]
