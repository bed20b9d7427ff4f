"""Rebuilds a damaged record from the running cluster."""

import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from ipaddress import IPv4Network

from bootstrap.cluster import layout, objects
from bootstrap.cluster.etcd import Etcdctl, Peer, peer_url
from bootstrap.cluster.kubectl import Kubectl, Object
from bootstrap.cluster.record import DEFAULT_FLANNEL_PORT, Member, Owner, Record, Software
from bootstrap.components.admission import parse_plugins
from bootstrap.components.membership import fixed_settings
from bootstrap.components.model import unit_path
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError
from bootstrap.release import versions
from bootstrap.remote.facts import Facts
from bootstrap.remote.shell import Shell
from bootstrap.remote.transfer import read_files

_CONTAINERD_CONFIG = f"{layout.CFG}/containerd-config.toml"
_FLANNEL_CONFIG = f"{layout.CFG}/flanneld-network.json"


def create_damaged_record_error(endpoints: list[str]) -> KbsError:
    return KbsError(
        f"{layout.RECORD} is damaged or missing, and no API server answers to rebuild it from; etcd's data is in place",
        where=", ".join(endpoints),
        fix="run systemctl start etcd kube-apiserver on the masters, then kbs up; if they do not start,"
        " kbs restore FILE",
    )


def rebuild_record(settings: Settings, shell: Shell, endpoint: str, facts: Mapping[str, Facts]) -> Record:
    """`shell` and `endpoint` are those of a master that serves the API."""
    live, peers = objects.read(Kubectl(shell)), Etcdctl(shell).peers()
    if peers is None:
        raise create_damaged_record_error([endpoint])
    # A removed host that registers again has no pod subnet, and one that never registered may have no address.
    nodes = [node for node in live.nodes.values() if "podCIDR" in node["spec"] and node["status"].get("addresses")]
    nodes.sort(key=lambda node: IPv4Network(node["spec"]["podCIDR"]))
    members = tuple(_create_member(node, peers, settings, facts) for node in nodes)
    software = _read_software(settings, shell, facts)
    kubelet_versions = (node["status"].get("nodeInfo", {}).get("kubeletVersion", "").lstrip("v") for node in nodes)
    older = [v for v in kubelet_versions if v and versions.numbers(v) < versions.numbers(software.versions.kubernetes)]
    owners = (Owner.loads(seen.files.get(layout.OWNER, "")) for seen in (facts[endpoint], *facts.values()))
    owner = next(filter(None, owners), None)
    return Record(
        cluster_id=owner.cluster_id if owner else secrets.token_hex(4),
        members=members,
        fixed=_read_fixed_settings(settings, shell, facts[endpoint], live.others.get("kube-system/service/kube-dns")),
        software=software,
        voters=tuple(peer.name for peer in peers if not peer.learner),
        # Ahead of any copy that an unreachable master may come back with.
        serial=int(time.time()),
        upgrading_from=replace(software.versions, kubernetes=older[0]) if older else None,
    )


def _create_member(node: Object, peers: list[Peer], settings: Settings, facts: Mapping[str, Facts]) -> Member:
    address = next(entry["address"] for entry in node["status"]["addresses"] if entry["type"] == "InternalIP")
    tainted = any(taint["key"] == objects.CONTROL_PLANE for taint in node["spec"].get("taints", []))
    member = Member(node["metadata"]["name"], address, node["spec"]["podCIDR"], address, address, "", not tainted)
    member = replace(member, etcd_name=next((peer.name for peer in peers if peer.url == peer_url(member)), ""))
    for host in settings.hosts:
        if (seen := facts.get(host.endpoint)) and address in seen.ip_addresses:
            return replace(member, endpoint=host.endpoint, dialed=seen.dialed, user=host.user or "")
    return member


def _read_software(settings: Settings, shell: Shell, facts: Mapping[str, Facts]) -> Software:
    def read_version(binary: str) -> str:
        output = shell.run(f"{layout.BIN}/{binary} --version", doing=f"read the version of {binary}")
        return str(re.findall(r"\d+\.\d+\.\d+", output)[0])

    defaults = versions.defaults(read_version("kube-apiserver"))
    # The other components do not all state a version; their checksums identify them.
    configured = {name: getattr(settings, f"{name}_version", None) for name in asdict(defaults)}
    running = configured | {"etcd": read_version("etcd"), "containerd": read_version("containerd")}
    checksums: dict[str, dict[str, str]] = {}
    for seen in facts.values():
        for path, digest in seen.installed.items():
            if path.startswith(f"{layout.BIN}/"):
                checksums.setdefault(seen.arch, {}).setdefault(path.rpartition("/")[2], digest)
    return Software(
        replace(defaults, **{name: version for name, version in running.items() if version}),
        versions.default_images(defaults.kubernetes),
        parse_plugins(shell.run(f"{layout.BIN}/kube-apiserver --help", doing="list the admission plugins")),
        checksums,
    )


def _read_fixed_settings(settings: Settings, shell: Shell, facts: Facts, dns_service: Object | None) -> dict[str, str]:
    """From the master's files, since the config may have been edited too."""
    units = [unit_path("kube-apiserver"), unit_path("kube-controller-manager")]
    text = "".join(read_files(shell, [*units, _CONTAINERD_CONFIG, _FLANNEL_CONFIG]).values())
    patterns = {
        "SERVICE_CLUSTER_IP_RANGE": r"--service-cluster-ip-range=(\S+)",
        "FLANNEL_NET": r"--cluster-cidr=(\S+)",
        "DNS_DOMAIN": r"--service-account-issuer=https://kubernetes\.default\.svc\.(\S+)",
        "FLANNEL_PORT": r'"Port": (\d+)',
    }
    fixed = fixed_settings(settings) | {"FLANNEL_PORT": DEFAULT_FLANNEL_PORT}
    fixed |= {name: match[1] for name, pattern in patterns.items() if (match := re.search(pattern, text))}
    if storage := re.search(r'^root = "(.*?)"$(?s:.*?)^snapshotter = "(\w+)"', text, re.M):
        fixed["container storage"] = f"{storage[2]} in {storage[1]}"
    if dns_service:
        fixed["DNS_SERVER_IP"] = dns_service["spec"]["clusterIP"]
    has_cni_config = any(path.endswith("/10-kbs.conflist") for path in facts.installed)
    has_flannel = unit_path("flanneld") in facts.installed
    return fixed | {"NETWORK_PLUGIN": "flannel" if has_flannel else "routes" if has_cni_config else "none"}
