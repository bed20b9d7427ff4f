"""What kbs gives hosts that the lab cannot be: with SELinux, swap, cgroup v2 or an older kernel."""

import re
import tomllib

import pytest
import yaml

from bootstrap.components.packages import missing_tools, packages_for
from bootstrap.components.protection import CONTAINER_POLICY
from tests.unit.builder import build
from tests.unit.preflight.recorded import EL8, EL9, EL10, UBUNTU, for_builder

FOR_SELINUX = ["container-selinux", "policycoreutils-python-utils"]


def on(host, masters="m1", **names):
    return build(masters, facts=for_builder(host), **names)


@pytest.mark.parametrize(
    ("host", "masters", "expected"),
    [
        (EL8, "m1", ["iptables", "nftables", *FOR_SELINUX]),
        (EL9, "m1", ["iptables-nft", "nftables", *FOR_SELINUX]),
        (EL10, "m1 m2 m3", ["haproxy", "iptables-nft", "nftables", *FOR_SELINUX]),
        (EL9 | {"tools": f"dnf\nnft\niptables\nsemanage\n{CONTAINER_POLICY}"}, "m1", []),
        (UBUNTU, "m1", ["iptables", "nftables"]),
    ],
)
def test_only_missing_packages_are_wanted(host, masters, expected):
    site = on(host, masters).hosts["n1"].site
    assert packages_for(missing_tools(site.components, site.settings, site.facts), site.facts) == sorted(expected)


@pytest.mark.parametrize(("host", "labelled"), [(EL9, True), (UBUNTU, False)])
def test_pods_and_files_get_labels_where_selinux_is_on(host, labelled):
    built = on(host, "m1 m2 m3")
    plugins = tomllib.loads(built.text("n1", "containerd-config.toml"))["plugins"]
    assert plugins["io.containerd.cri.v1.runtime"]["enable_selinux"] is labelled
    assert ("SELINUX=yes\nPROXY=yes\n" in built.text("n1", "kbs-protection.sh")) is labelled


def test_nothing_turns_a_hosts_protection_or_swap_off():
    files = on(EL9, "m1 m2 m3").files("m1")
    everything = "\n".join([*files, *(file.content.decode() for file in files.values() if file.content)])
    for word in ("setenforce", "/etc/selinux/config", "stop firewalld", "/firewalld/zones", "swapoff"):
        assert word not in everything
    assert "/etc/fstab" not in files
    assert not re.search(r"(>\s*|\b(sed -i|tee|mv|cp)\b.*)/etc/fstab", everything)


@pytest.mark.parametrize("swap", [0, 2097148])
def test_the_kubelet_takes_swap_whether_or_not_it_is_on_today(swap):
    built = on(EL9 | {"memory": f"MemTotal: 4000000 kB\nSwapTotal: {swap} kB"})
    config = yaml.safe_load(built.text("n1", "kubelet-config.yaml"))
    assert (config["failSwapOn"], config["memorySwap"]) == (False, {"swapBehavior": "NoSwap"})


@pytest.mark.parametrize(("host", "allows_v1", "mode"), [(EL8, True, "iptables"), (EL9, False, "nftables")])
def test_the_cgroup_version_and_the_kernel_decide(host, allows_v1, mode):
    built = on(host, K8S_VERSION="1.35")
    config = yaml.safe_load(built.text("n1", "kubelet-config.yaml"))
    assert (config["cgroupDriver"], config.get("failCgroupV1", True)) == ("systemd", not allows_v1)
    assert f"--proxy-mode={mode}" in built.text("n1", "kube-proxy.service")
