from dataclasses import replace

import pytest

from bootstrap.cluster import layout
from bootstrap.preflight.run import check_hosts, list_warnings
from tests.unit.builder import build, live, with_unit
from tests.unit.preflight.recorded import for_builder, subjects

ETC, VENDOR = "/etc/systemd/system", "/usr/lib/systemd/system"
KUBEADM = "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet \\\n  $KUBELET_ARGS"


def get_severity(host):
    """Returns "error", "warning" or None. There must be at most one finding."""
    findings = ["error" for _ in check_hosts(host.settings, [host])] + ["warning" for _ in list_warnings([host])]
    assert len(findings) <= 1
    return next(iter(findings), None)


def build_new_master(sections, **settings):
    return subjects(build(facts=for_builder(sections), **settings))[0]


def build_joined_master(files, **fields):
    master = subjects(live())[0]
    files = {**master.facts.files, layout.OWNER: "{}", **files}
    return replace(master, facts=replace(master.facts, files=files, memory=8 << 30, **fields))


def format_file(path, text):
    return {f"file {path}": "\n".join(f"|{line}" for line in text.splitlines())}


@pytest.mark.parametrize(
    ("directory", "text", "on_new_host", "on_running_unit"),
    [
        ("kubelet.service.d", KUBEADM, "error", "error"),
        ("kubelet.service.d", "[Service]\nExecStart=\nExecStart=/opt/kubernetes/bin/kubelet -v2", "error", "warning"),
        ("kube-.service.d", "[Service]\nUser = kube", "error", "warning"),
        ("service.d", "[Service]\nPrivateNetwork=yes", "error", "warning"),
        ("kubelet.service.d", "[Service]\nExecStartPre=", "error", "warning"),
        ("kubelet.service.d", "[Service]\nExecStartPre=+/gone --flag", "error", "error"),
        ("kubelet.service.d", "[Service]\nEnvironmentFile=/gone", "error", "error"),
        ("kubelet.service.d", "[Unit]\nConditionPathExists=/gone", "error", "error"),
        ("kubelet.service.d", "[Unit]\nRequires=containerd.service crio.service", "error", "warning"),
        ("kube-proxy.service.d", "[Service]\nType=notify", "error", "warning"),
        ("containerd.service.d", "[Service]\nKillMode=mixed", "error", "warning"),
        ("containerd.service.d", "[Service]\nMountFlags=slave", "error", "warning"),
        ("etcd.service.d", '[Service]\nEnvironment="ETCD_DATA_DIR=/data"', "error", "warning"),
        ("containerd.service.d", "[Service]\nEnvironment=HTTPS_PROXY=http://proxy\nLimitNOFILE=1048576", None, None),
        ("containerd.service.d", "[Service]\nType=notify\nKillMode=process\nPrivateTmp=no\nUser=root", None, None),
        ("kubelet.service.d", "[Service]\nExecStartPre=-/gone\nEnvironmentFile=-/gone\n#ExecStart=", None, None),
        ("kubelet.service.d", "[Service]\nExecStartPre=/bin/false", "error", None),
        ("kubelet.service.d", "[Service]\nExecStartPre=/bin/mkdir -p /a", "warning", None),
        ("kubelet.service.d", "[Unit]\nConditionPathExists=!/gone\nRequires=containerd.service", None, None),
        ("etcd.service.d", "[Service]\nEnvironment=ETCD_QUOTA_BACKEND_BYTES=1\nPrivateTmp=yes", None, None),
        ("service.d", "[Service]\nTimeoutStopFailureMode=abort", None, None),
        ("kbs-api-proxy.service.d", KUBEADM, None, None),
    ],
)
def test_drop_in_severity(directory, text, on_new_host, on_running_unit):
    path, missing = f"{ETC}/{directory}/a.conf", frozenset({"/gone", "-/gone", "crio.service", "containerd.service"})
    assert (
        get_severity(build_new_master(format_file(path, text) | {"missing-references": "\n".join(missing)}))
        == on_new_host
    )
    assert get_severity(build_joined_master({path: text}, missing_references=missing)) == on_running_unit


def test_an_added_command_does_not_block_the_restart_of_a_stopped_unit():
    host = build_joined_master({f"{ETC}/kubelet.service.d/a.conf": "[Service]\nExecStartPre=false"})
    assert (
        get_severity(replace(host, facts=with_unit(host.facts, "kubelet", state="activating (auto-restart)")))
        == "warning"
    )


def test_an_overridden_drop_in_and_kbs_own_are_ignored():
    vendor, local = f"{VENDOR}/kubelet.service.d/a.conf", f"{ETC}/kubelet.service.d/a.conf"
    assert get_severity(build_joined_master({vendor: KUBEADM})) == "error"
    assert get_severity(build_joined_master({vendor: KUBEADM, local: ""})) is None
    assert get_severity(build_joined_master({local: KUBEADM}, installed={local: "aa"})) is None


def test_a_drop_in_is_reported_without_its_secrets():
    text = "[Service]\nEnvironment=ETCD_NAME=a TOKEN=swordfish\nExecStart=/bin/etcd --token=swordfish"
    host = build_joined_master({f"{ETC}/etcd.service.d/a.conf": text})
    (error,) = check_hosts(host.settings, [host])
    assert "swordfish" not in str(error)


@pytest.mark.parametrize(
    ("name", "plugin", "on_new_host"),
    [
        ("10-flannel.conflist", "flannel", "error"),
        ("1-k8s.json", "routes", "error"),
        ("10-Bridge.conf", "routes", "error"),
        ("100-crio-bridge.conf", "routes", "warning"),
        ("87-podman-bridge.conflist", "flannel", "warning"),
        ("87-podman-bridge.conflist", "none", "error"),
        ("10-calico.conflist", "none", "error"),
        ("50-own.conflist", "none", "warning"),
        ("05-cilium.conflist.bak", "routes", None),
    ],
)
def test_cni_config_severity(name, plugin, on_new_host):
    assert get_severity(build_new_master({"present": f"/etc/cni/net.d/{name}"}, NETWORK_PLUGIN=plugin)) == on_new_host


@pytest.mark.parametrize(("name", "expected"), [("00-multus.conf", "warning"), ("87-podman-bridge.conflist", None)])
def test_a_later_cni_config_blocks_nothing(name, expected):
    assert get_severity(build_joined_master({}, present=frozenset({f"/etc/cni/net.d/{name}"}))) == expected


@pytest.mark.parametrize(
    "sections",
    [
        {"foreign-units": "kubelet.service loaded active running", "present": "/etc/kubernetes/kubelet.conf"},
        {"present": "/etc/kubernetes/manifests/kube-apiserver.yaml"},
        {"foreign-units": "rke2-server.service loaded active running"},
        {"foreign-units": "snap.microk8s.daemon-kubelite.service loaded active running"},
    ],
)
def test_a_running_cluster_gets_one_error_for_all_its_hosts(sections):
    listening = "\n".join(f"tcp LISTEN 0 1 *:{port} *:*" for port in (2379, 6443, 10250))
    sections = sections | {"listening": listening} | format_file(f"{VENDOR}/kubelet.service.d/a.conf", KUBEADM)
    hosts = subjects(build(facts=for_builder(sections)))
    (error,) = check_hosts(hosts[0].settings, hosts)
    assert error.where == "10.0.0.11, 10.0.0.21"
    assert "cannot import" in error.what


def test_files_of_kbs_with_no_owner_are_not_reported_as_removable():
    host = build_new_master({"installed": f"aa {layout.BIN}/etcd", "present": f"{layout.BIN}/etcd"})
    (error,) = check_hosts(host.settings, [host])
    assert layout.OWNER in error.what


@pytest.mark.parametrize(("plugin", "expected"), [("flannel", "error"), ("routes", None)])
def test_a_stale_flannel_link_matters_only_to_flannel(plugin, expected):
    sections = {"links": "4: flannel.1: <UP> mtu 1450", "listening": "udp UNCONN 0 0 0.0.0.0:8472 0.0.0.0:*"}
    assert get_severity(build_new_master(sections, NETWORK_PLUGIN=plugin)) == expected


def test_a_stale_link_in_the_pod_range_is_not_blamed_on_the_range():
    host = build_new_master({"routes": "172.16.9.0/24 dev cni0 proto kernel"})
    (error,) = check_hosts(host.settings, [host])
    assert error.fix == "ip link delete cni0"


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ('{"policyName":"none"}', "", None),
        ('{"policyName":"none"}', "--cpu-manager-policy=static", "error"),
        ('{"policyName":"static"}', "", "error"),
        ("\0\0\0", "", "error"),
        ("[]", "", "error"),
    ],
)
def test_kubelet_checkpoint_severity(text, flags, expected):
    sections = format_file("/var/lib/kubelet/cpu_manager_state", text)
    assert get_severity(build_new_master(sections, KUBELET_EXTRA_ARGS=flags)) == expected
