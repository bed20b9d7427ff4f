"""One master and two nodes, from blank hosts to teardown. The tests share the cluster, in this order."""

import json
import re
import shutil

import pytest

from tests.lab.installs import installed_from
from tests.lab.rig import KBS, WEB_SERVER, eventually
from tests.lab.surroundings import blank_hosts


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with blank_hosts(1, 2) as rig:
        rig.run(*installed_from("sdist", tmp_path_factory.mktemp("sdist"), rig), "up")
        yield rig


def test_up_ends_with_nodes_ready_and_dns_spread(rig):
    assert rig.ready_nodes() == {"test-0", "test-1", "test-2"}
    pods = rig.get("pods", "--namespace=kube-system", "--selector=k8s-app=kube-dns")["items"]
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 2
    assert all(pod["status"]["containerStatuses"][0]["ready"] for pod in pods)
    specs = {node["metadata"]["name"]: node["spec"] for node in rig.get("nodes")["items"]}
    assert [specs[f"test-{index}"]["podCIDR"] for index in range(3)] == [f"172.16.{n}.0/24" for n in range(3)]
    assert [taint["key"] for taint in specs["test-0"]["taints"]] == ["node-role.kubernetes.io/control-plane"]


def test_pods_talk_by_service_name_and_logs_and_exec_work(rig):
    rig.check_pods_talk(server=1, client=2)


def test_the_api_server_reaches_pods_and_services(rig):
    assert rig.kubectl("get", "--raw", "/api/v1/namespaces/default/services/page:80/proxy/").strip() == "hello"
    assert rig.sh(0, f"curl -sm5 {rig.get('service', 'page')['spec']['clusterIP']}") == "hello"


def test_a_second_up_and_a_plan_write_and_restart_nothing(rig):
    with rig.nothing_changes():
        assert "nothing to change" in rig.kbs("up")
        assert "Nothing to change" in rig.kbs("plan")
        with rig.configured(NODES=rig.hosts(2, 1)):
            assert "nothing to change" in rig.kbs("up")


def test_validate_passes_with_the_config_sourced_and_leaves_no_pod(rig):
    assert "healthy" in rig.run("bash", "-c", f'source "$KBS_CONFIG" && {KBS} validate')
    assert rig.sh(1, "ls -A /var/lib/kubelet/static-pods") == ""
    eventually(lambda: "kbs-check" not in rig.kubectl("get", "pods", "--namespace=kube-system"))


def test_validate_names_a_stopped_kubelet_and_up_starts_it(rig):
    rig.sh(1, "systemctl stop kubelet")
    assert re.search(r"10.77.0.12: kubelet is inactive.*\n +log: ", rig.kbs("validate", status=2))
    starts = rig.starts()
    rig.kbs("up")
    assert rig.restarted(starts) == {(1, "kubelet")}


def test_validate_notices_ready_nodes_with_no_network(rig):
    rule = "chain c { type filter hook forward priority 0; iif eth0 tcp dport 8080 drop; }"
    rig.sh(2, "nft -f -", feed=f"table ip blocker {{\n{rule}\n}}\n")
    report = json.loads(rig.kbs("validate", "--output=json", status=2, quiet=True))
    rig.sh(2, "nft delete table ip blocker")
    (problem,) = (problem for check in report["checks"] for problem in check["problems"])
    assert "cannot talk to the pod 172.16.2." in problem["what"]


def test_it_is_secure_from_the_start(rig):
    rig.kubectl("create", "secret", "generic", "hidden", "--from-literal=word=swordfish")
    stored = rig.etcdctl(0, "get /registry/secrets/default/hidden --print-value-only | tr -cd '[:print:]'")
    assert stored.startswith("k8s:enc:secretbox:") and "swordfish" not in stored
    status = "curl -skm5 -o /dev/null -w '%{{http_code}}' {} || true".format
    assert rig.sh(1, status("https://10.77.0.13:10250/pods")) == "401"
    assert rig.sh(1, status("https://10.77.0.11:6443/api/v1/secrets")) == "403"
    assert rig.sh(1, status("https://10.77.0.11:2379/version")) == "000"
    as_node = "--cert /srv/kubernetes/kubelet.crt --key /srv/kubernetes/kubelet.key"
    assert rig.sh(1, status(f"{as_node} https://10.77.0.11:2379/version")) == "000"
    assert rig.sh(1, status(f"{as_node} https://10.77.0.11:6443/api/v1/namespaces/default/secrets/hidden")) == "403"
    assert rig.sh(1, "cd /srv/kubernetes; echo *.key") == "kube-proxy.key kubelet-server.key kubelet.key"
    assert rig.sh(0, "find /srv/kubernetes /opt/kubernetes/cfg -type f -perm /077") == ""
    assert {path.stat().st_mode & 0o077 for path in [rig.lab.cert_dir, *rig.lab.cert_dir.rglob("*.key")]} == {0}


def test_plan_finds_drift_and_up_mends_it(rig):
    rig.sh(1, "echo '# by hand' >>/opt/kubernetes/cfg/kubelet-config.yaml; systemctl disable -q kube-proxy")
    rig.sh(
        2, "cd /opt/kubernetes/bin; cp -p kube-proxy x; printf x | dd of=x seek=9999 bs=1 conv=notrunc; mv x kube-proxy"
    )
    rig.sh(2, "systemctl stop kbs-network-mend.timer")
    rig.sh(2, "chmod 644 /srv/kubernetes/kubelet.key; rm /opt/kubernetes/bin/ctr; ip route del 172.16.1.0/24")
    rig.sh(0, "echo 'by hand' >>/opt/kubernetes/cfg/kube-apiserver-encryption.yaml")
    rig.kubectl("scale", "--namespace=kube-system", "deployment/coredns", "--replicas=1")
    rig.kubectl("taint", "node", "test-0", "node-role.kubernetes.io/control-plane-", "mine=yes:NoSchedule")
    with rig.nothing_changes():
        plan = rig.kbs("plan", status=2)
    for sign in (
        "-# by hand",
        "enable kube-proxy",
        "bin/kube-proxy (edited on the host; binary)",
        "kubelet.key (wrong mode",
        "bin/ctr (deleted on the host",
        "mend kbs-network",
        "deployment/coredns (spec.replicas)",
        "node/test-0 (spec.taints",
    ):
        assert sign in plan
    assert (rig.lab.cert_dir / "encryption.key").read_text().strip() not in plan
    starts = rig.starts()
    rig.kbs("up")
    assert rig.restarted(starts) == {(2, "kbs-network")}
    assert len(rig.get("node", "test-0")["spec"]["taints"]) == 2
    rig.kbs("plan")


def test_a_unit_that_runs_with_an_edit_is_restarted(rig):
    config = "/opt/kubernetes/cfg/kubelet-config.yaml"
    rig.sh(
        1, f"cp {config} /tmp/good; echo 'maxPods: 99' >>{config}; systemctl restart kubelet; cat /tmp/good >{config}"
    )
    starts = rig.starts()
    rig.kbs("redeploy", "10.77.0.12")
    assert rig.restarted(starts) == {(1, "kubelet")}


def test_force_restarts_unchanged_units_and_pods_live_on(rig):
    starts = rig.starts()
    rig.kbs("redeploy", "centos@10.77.0.13", "--force")
    assert {(2, "containerd"), (2, "kubelet")} <= (restarted := rig.restarted(starts))
    assert {index for index, _ in restarted} == {2}
    assert rig.get("pod", "client")["status"]["containerStatuses"][0]["restartCount"] == 0


def test_a_restarted_controller_manager_need_not_wait_out_its_own_lease(rig):
    def holder():
        return rig.get("lease", "kube-controller-manager", "--namespace=kube-system")["spec"]["holderIdentity"]

    before = holder()
    rig.sh(0, "systemctl restart kube-controller-manager")
    assert holder() != before


def test_a_bad_change_is_undone_on_a_single_master(rig):
    output = rig.kbs("up", "--set", "APISERVER_EXTRA_ARGS=--no-such-flag", status=1)
    assert "unknown flag: --no-such-flag" in output and "was undone" in output
    rig.kbs("plan")


def test_a_bad_change_meets_one_node_and_is_undone(rig):
    settings = f"KUBELET_CONFIG_FILE={rig.file('bad.yaml', 'hairpinMode: nonsense')}"
    with rig.nothing_changes([0, 2]):
        output = rig.kbs("redeploy", "nodes", "--set", settings, status=1)
    assert "nonsense" in output and "was undone on centos@10.77.0.12," in output
    rig.kbs("plan")


def test_pods_outlive_a_restart_of_containerd(rig):
    def running():
        status = rig.get("pod", "lasting")["status"]
        return status.get("podIP"), status["containerStatuses"][0]["containerID"]

    rig.pod("lasting", 1)
    before = running()
    with rig.configured(CONTAINERD_EXTRA_ARGS="--log-level=warn"):
        assert "starting a test pod" in rig.kbs("redeploy", "10.77.0.12")
    rig.kbs("up")
    assert running() == before
    rig.kubectl("delete", "pod", "lasting", "--wait=false")


def test_a_runtime_that_starts_no_pod_meets_one_node_and_is_undone(rig):
    settings = ("--set", "PAUSE_IMAGE=127.0.0.1:1/mistyped:1", "--set", "PROCESS_CHECK_TIMEOUT=10")
    with rig.nothing_changes([0, 2]):
        output = rig.kbs("redeploy", "nodes", *settings, status=1)
    assert "did not start a test pod" in output and "mistyped" in output
    assert "was undone on centos@10.77.0.12," in output
    rig.kbs("plan")


@pytest.mark.campaign
def test_the_runtime_is_gated_though_the_api_was_down_at_first(rig):
    rig.halt(0, "kube-apiserver")
    with rig.nothing_changes([1, 2]):
        output = rig.kbs("up", "--set", "PAUSE_IMAGE=127.0.0.1:1/mistyped:1", status=1)
    assert "did not start a test pod" in output and "was undone on centos@10.77.0.11," in output
    rig.kbs("up")


@pytest.mark.campaign
def test_an_admission_file_and_kubelet_settings_take_effect(rig):
    security = {"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration"}
    limits = {"apiVersion": "eventratelimit.admission.k8s.io/v1alpha1", "kind": "Configuration"}
    rig.file("limits.yaml", json.dumps({**limits, "limits": [{"type": "Server", "qps": 500, "burst": 1000}]}))
    plugins = [
        {"name": "PodSecurity", "configuration": {**security, "defaults": {"enforce": "restricted"}}},
        {"name": "EventRateLimit", "path": "limits.yaml"},
    ]
    with rig.configured(
        ADMISSION_CONTROL="eventratelimit",
        DISABLE_ADMISSION_CONTROL="DefaultTolerationSeconds",
        ADMISSION_CONFIG_FILE=rig.file(
            "admission.yaml", json.dumps({"kind": "AdmissionConfiguration", "plugins": plugins})
        ),
        KUBELET_CONFIG_FILE=rig.file("kubelet.yaml", "maxPods: 42"),
    ):
        assert "LimitRanger" in next(line for line in rig.kbs("up").splitlines() if "stays on" in line)
        assert "violates PodSecurity" in rig.kubectl("run", "plain", "--image=x", "--dry-run=server", status=1)
        eventually(lambda: {n["status"]["capacity"]["pods"] for n in rig.get("nodes")["items"]} == {"42"})
        rig.kbs("validate")
    rig.kbs("up")
    assert "admission" not in rig.sh(0, "ls -A /opt/kubernetes/cfg")


def test_the_ui_has_no_rights_is_not_exposed_and_is_not_waited_for(rig):
    rig.kbs("up", "--set", "KUBE_ENABLE_CLUSTER_UI=true")
    assert rig.get("service", "headlamp", "--namespace=kube-system")["spec"]["type"] == "ClusterIP"
    rig.kubectl("auth", "can-i", "list", "pods", "--as=system:serviceaccount:kube-system:headlamp", status=1)
    rig.kbs("plan", "--set", "KUBE_ENABLE_CLUSTER_UI=true")
    rig.kbs("up")
    assert "headlamp" not in rig.kubectl("get", "deployments,services", "--namespace=kube-system")


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("FLANNEL_NET=10.200.0.0/16", "every node and pod has its addresses"),
        ("SERVICE_CLUSTER_IP_RANGE=10.96.0.0/16", "every Service has its address"),
        ("DNS_DOMAIN=other.local", "searches that domain"),
        ("NETWORK_PLUGIN=none", "cut off"),
        ("ADMISSION_CONTROL=AlwaysPullImage", "did you mean AlwaysPullImages?"),
        ("ADMISSION_CONTROL=PodSecurityPolicy", "use PodSecurity"),
        ("APISERVER_EXTRA_ARGS=--enable-admission-plugins=AlwaysDeny", "set ADMISSION_CONTROL"),
    ],
)
def test_what_cannot_work_is_refused_beforehand(rig, setting, reason):
    with rig.nothing_changes([0]):
        assert reason in rig.kbs("up", "--set", setting, status=1)


def test_other_binaries_are_an_upgrade(rig):
    with rig.nothing_changes():
        assert "kbs upgrade" in rig.kbs("up", "--set", f"BINARIES_DIR={rig.lab.old_release}", status=1)


def test_a_missing_or_foreign_cert_dir_changes_nothing(rig):
    other = rig.lab.home / "other"
    with rig.nothing_changes():
        for verb in (["up"], ["down", "--yes"]):
            assert "kbs certs pull" in rig.kbs(*verb, "--set", f"CERT_DIR={other}", status=1)
        assert not other.exists()
        shutil.copytree(rig.lab.cert_dir, other)
        for suffix in ("crt", "key"):
            shutil.copy(other / f"etcd-ca.{suffix}", other / f"ca.{suffix}")
        said = rig.kbs("up", "--set", f"CERT_DIR={other}", status=1)
    assert "another CA" in said and "kbs certs pull" in said


def test_kubeconfig_is_printed_and_merged(rig):
    own = rig.file("own", "contexts: [{name: mine, context: {cluster: mine}}]\ncurrent-context: mine\n")
    assert rig.kbs("kubeconfig", quiet=True) == (rig.lab.cert_dir / "admin.kubeconfig").read_text()
    context = rig.kbs("kubeconfig", "--merge", env={"KUBECONFIG": str(own)}).split()[-1]
    assert "test-1" in rig.kubectl("--kubeconfig", own, "--context", context, "get", "nodes")
    assert rig.kubectl("--kubeconfig", own, "config", "current-context").strip() == "mine"


def test_everything_comes_back_after_a_power_cut(rig):
    for switch in (rig.lab.power_off, rig.lab.power_on):
        for index in range(3):
            switch(index)
    eventually(lambda: rig.fetch("client", "http://page").strip() == "hello", 180)
    eventually(lambda: "is healthy" in rig.kbs("validate", status=None))
    rig.kbs("plan")


def test_lost_etcd_data_is_not_replaced_by_an_empty_cluster(rig):
    rig.sh(0, "systemctl stop kube-apiserver etcd; mv /var/lib/etcd/member /root/; systemctl start --no-block etcd")
    eventually(lambda: rig.sh(0, "systemctl show -P NRestarts etcd") != "0")
    assert "kbs restore" in rig.kbs("up", status=1)
    rig.sh(0, "systemctl stop etcd; rm -rf /var/lib/etcd/member; mv /root/member /var/lib/etcd/")
    rig.kbs("up")
    assert rig.get("secret", "hidden")


def test_down_leaves_the_nodes_of_a_silent_master_alone(rig):
    rig.sh(0, "systemctl stop ssh")
    try:
        with rig.nothing_changes():
            assert "with no backup, nothing was removed" in rig.kbs("down", "--yes", status=1)
    finally:
        rig.sh(0, "systemctl start ssh")


def test_down_removes_what_kbs_made_and_nothing_else(rig):
    rig.sh(
        1, "mkdir -p /data /var/lib/kubelet/pods/x/volume; echo precious >/data/file; echo mine >/opt/kubernetes/note"
    )
    rig.sh(1, "mount --bind /data /var/lib/kubelet/pods/x/volume; iptables -A INPUT -p tcp --dport 9 -j DROP")
    rig.sh(1, "systemd-run -q --working-directory=/var/lib/kubelet/pods/x/volume sleep 1d")
    assert "--yes" in rig.kbs("down", status=1)
    rig.kbs("down", "--yes")
    assert rig.sh(1, "cat /data/file /opt/kubernetes/*; iptables -S | tail -n1").split("\n") == [
        "precious",
        "mine",
        "-A INPUT -p tcp -m tcp --dport 9 -j DROP",
    ]
    remains = "find /opt /srv /etc/systemd /etc/firewalld /etc/sysctl.d /var/lib /var/log"
    remains += " -regex '.*\\(kube\\|kbs\\|etcd\\|cni\\|containerd\\).*'"
    for index in (0, 2):
        assert (
            rig.sh(index, f"{remains}; nft list ruleset; ps -eo comm= | grep -E 'kube|etcd|container|pause' || :") == ""
        )
        assert rig.sh(index, "ip -br link | wc -l; ip route | wc -l").split() == ["2", "2"]
    assert (rig.lab.cert_dir / "ca.key").exists()


def test_up_after_down_with_other_ranges_gives_a_clean_cluster(rig):
    authority = (rig.lab.cert_dir / "ca.crt").read_text()
    rig.configure(FLANNEL_NET="10.200.0.0/16", SERVICE_CLUSTER_IP_RANGE="10.96.0.0/16")
    rig.kbs("up")
    rig.pod("fresh", 1, WEB_SERVER)
    assert rig.get("pod", "fresh")["status"]["podIP"].startswith("10.200.1.")
    assert "hidden" not in rig.kubectl("get", "secrets")
    assert (rig.lab.cert_dir / "ca.crt").read_text() == authority
    rig.kbs("validate")
