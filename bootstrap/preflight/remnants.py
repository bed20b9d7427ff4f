"""The `leftovers` check: what other installers have left on a host, and whether it would break the cluster."""

import json
import re
import shlex
from collections.abc import Iterable
from fnmatch import fnmatchcase
from ipaddress import IPv4Network
from pathlib import PurePosixPath

from bootstrap.cluster import layout
from bootstrap.components.catalog import ETCD, KUBELET, binaries_of
from bootstrap.components.installers import CNI_CONFIG_PATTERNS, INSTALLERS, KUBELET_CHECKPOINTS, Installer
from bootstrap.preflight.drop_ins import check_drop_ins
from bootstrap.preflight.subject import Advisory, Findings, Subject

_OWN_CNI_CONFIG = "10-kbs.conflist"
_ENGINE_CNI_CONFIG = re.compile("podman|crio|nerdctl|containerd-net")
_ADD_ON_CNI_CONFIG = re.compile("antrea|calico|canal|cilium|flannel|kindnet|kube-?ovn|kube-?router|multus|weave")
_VXLAN_LINKS = ("flannel.1", "cilium_vxlan")
_CNI_LINKS = ("cni0", "kube-bridge", "kube-ipvs0", "cilium_host", "vxlan.calico", "weave", *_VXLAN_LINKS)


def check_remnants(host: Subject) -> Findings:
    if host.new:
        yield from _check_installers(host)
        yield from _check_files(host)
        yield from _check_running_containerd(host)
    yield from _check_units(host)
    yield from check_drop_ins(host)
    yield from _check_cni_configs(host)
    yield from _check_links(host)
    yield from _check_kubelet_checkpoints(host)


def find_blocker(host: Subject) -> tuple[str, str] | None:
    """A finding that makes all others on the host misleading: their advice would damage a cluster."""
    if not host.new:
        return None
    if host.facts.installed:
        what = f"has files that kbs installed, but {layout.OWNER}, which identifies their cluster, is missing"
        return what, "copy that file from another host of the same cluster; on a cluster's only host, create it empty"
    for installer in INSTALLERS:
        is_active = not host.facts.foreign_units.isdisjoint(installer.units)
        if installer.units == (KUBELET.name,):
            # Any installer has a kubelet, and kubeadm's API server outlives its own.
            is_serving = is_active or ("tcp", layout.API_PORT) in host.facts.units.listening
            is_active = is_serving and bool(_find_paths(host, installer))
        if is_active:
            what = f"runs a {installer.name} cluster, and kbs cannot import it"
            return what, f"use other hosts; or, to destroy that cluster and its data: {installer.uninstall_command}"
    return None


def find_stale_links(host: Subject) -> list[str]:
    """Links of an earlier pod network that conflict with this one, on a host that is new."""
    facts, settings = host.facts, host.settings
    networks = [(own.link, own.interface.network) for own in facts.addresses]
    # The bridge plugin refuses a cni0 that has another address.
    links = {link for link, _ in networks if link == "cni0"}
    links |= {
        link
        for link, network in (*networks, *((route.link, route.network) for route in facts.routes))
        if network.overlaps(settings.pod_range) or network.overlaps(settings.service_range)
    }
    if settings.network_plugin == "flannel":
        links |= facts.links & {"flannel.1"}
        if ("udp", settings.flannel_port) in facts.units.listening:
            links |= facts.links & set(_VXLAN_LINKS)
    return sorted(links & set(_CNI_LINKS)) if host.new else []


def _find_paths(host: Subject, installer: Installer) -> list[str]:
    return [path for path in installer.paths if path in host.facts.present]


def _format_removal(paths: Iterable[str]) -> str:
    return f"rm -r {shlex.join(paths)}"


def _check_installers(host: Subject) -> Findings:
    for installer in INSTALLERS:
        if paths := _find_paths(host, installer):
            fix = f"if that cluster is no longer needed: {installer.uninstall_command}, or {_format_removal(paths)}"
            yield f"has files of a stopped {installer.name} cluster: {', '.join(paths)}", fix


def _check_files(host: Subject) -> Findings:
    present = host.facts.present
    if ETCD in host.components and ETCD.leftovers[0] in present:
        directory = f"{layout.ETCD_DATA}/member"
        fix = f"stop any etcd that uses it, then move it elsewhere: mv {directory} /var/lib/etcd-member.old"
        yield f"has the data of another etcd in {directory}", fix
    own_paths = {f"{layout.BIN}/{name}" for name in binaries_of(host.components)}
    own_paths |= {f"{layout.CERTS}/{name}" for component in host.components for name in component.shared}
    if paths := sorted(own_paths & present):
        fix = f"move them elsewhere; or, if they are no longer needed: {_format_removal(paths)}"
        yield f"has files that kbs would overwrite: {', '.join(paths)}", fix


def _check_running_containerd(host: Subject) -> Findings:
    # A containerd that has a unit is reported with the unit.
    if host.facts.in_use and not host.facts.units["containerd"].running:
        fix = "stop the containerd or Docker daemon that holds it, and disable its unit; pgrep -a containerd lists it"
        yield f"another containerd is using {' and '.join(sorted(host.facts.in_use))}", fix


def _check_units(host: Subject) -> Findings:
    for name in (component.name for component in host.components):
        unit = host.facts.units[name]
        if unit.masked:
            option = "--runtime " if unit.file.startswith("/run/") else ""
            yield f"{name}.service is masked", f"systemctl unmask {option}{name}"
        elif unit.file and host.new:
            is_packaged = unit.file.startswith(("/usr/lib/", "/lib/"))
            removal = f"rm {shlex.quote(unit.file)}; systemctl daemon-reload"
            removal = f"uninstall the package that owns it; if there is none: {removal}" if is_packaged else removal
            users = " (Docker needs it)" if name == "containerd" else ""
            fix = f"if it is no longer needed{users}: systemctl disable --now {name}; {removal}"
            yield f"has another {name}.service, which kbs's would replace: {unit.file}", fix


def _check_cni_configs(host: Subject) -> Findings:
    paths = sorted(p for p in host.facts.present if any(fnmatchcase(p, pattern) for pattern in CNI_CONFIG_PATTERNS))
    for index, path in enumerate(paths):
        name, fix = PurePosixPath(path).name, f"move it out of that directory: mv {shlex.quote(path)} /root/"
        if host.settings.network_plugin != "none":
            if name < _OWN_CNI_CONFIG:
                what = f"containerd would load the CNI config {path} instead of {_OWN_CNI_CONFIG}"
                # On a host of the cluster it may be deliberate: Multus chains to the next file.
                yield (what, fix) if host.new else Advisory(what, f"unless that is intended, {fix}")
            elif host.new and name != _OWN_CNI_CONFIG:
                what = f"containerd will ignore the CNI config {path}, since {_OWN_CNI_CONFIG} sorts before it"
                yield Advisory(what, "nothing; pods are not affected")
        elif host.new:
            what = (
                f"with NETWORK_PLUGIN=none, containerd would load the CNI config {path} before an add-on is installed"
            )
            is_remnant = _ENGINE_CNI_CONFIG.search(name) or _ADD_ON_CNI_CONFIG.search(name) or name == _OWN_CNI_CONFIG
            yield (what, fix) if is_remnant else Advisory(what, f"unless that is intended, {fix}")
        elif index == 0 and _ENGINE_CNI_CONFIG.search(name):
            yield Advisory(f"containerd loads the CNI config {path} instead of a network add-on's", fix)


def _check_links(host: Subject) -> Findings:
    if links := find_stale_links(host):
        fix = "; ".join(f"ip link delete {link}" for link in links)
        yield f"has links of an earlier pod network: {', '.join(links)}", fix
    elif host.settings.network_plugin != "none":
        subnet = IPv4Network(host.member.pod_subnet)
        for own in host.facts.addresses:
            if own.link == "cni0" and own.interface.network != subnet:
                what = (
                    f"cni0 has the address {own.interface}, outside its pod subnet {subnet}, so new pods cannot start"
                )
                yield Advisory(what, f"ip address delete {own.interface} dev cni0")


def _check_kubelet_checkpoints(host: Subject) -> Findings:
    """The kubelet exits if a checkpoint is damaged, or was written under another policy."""
    for path, field in KUBELET_CHECKPOINTS.items():
        if path not in host.facts.files:
            continue
        try:
            policy = str(json.loads(host.facts.files[path])["policyName"])
        except ValueError, KeyError, TypeError, RecursionError:
            what = f"the kubelet's checkpoint {path} is damaged"
            yield Advisory(what, f"rm {path}") if host.facts.units[KUBELET.name].running else (what, f"rm {path}")
        else:
            if host.new and (policy.lower() != "none" or host.has_kubelet_override(field)):
                yield f"an earlier kubelet left its checkpoint {path}, for the policy {policy}", f"rm {path}"
