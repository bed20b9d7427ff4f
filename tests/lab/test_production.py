"""The security baseline, real clients and faults, on one master and two nodes. The tests share them, in this order."""

import base64
import json
import shutil
import signal
import sys
from compression import zstd

import pytest

from bootstrap.lab import conda
from bootstrap.lab.cache import Cache, Recipe
from tests.lab.installs import installed_from
from tests.lab.rig import KBS, WEB_SERVER, busybox, eventually, python_pod, service
from tests.lab.surroundings import blank_hosts


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """Made by a kbs that was installed from its wheel, outside the checkout."""
    with blank_hosts(1, 2, spare=1) as rig:
        rig.verbose = rig.run(*installed_from("wheel", tmp_path_factory.mktemp("wheel"), rig), "up", "--verbose")
        yield rig


def flags(rig, unit):
    words = rig.sh(0, f"tr '\\0' '\\n' </proc/$(systemctl show -P MainPID {unit})/cmdline").splitlines()[1:]
    return dict(word.removeprefix("--").partition("=")[::2] for word in words)


def test_each_binary_crossed_the_operators_link_once_and_no_listener_is_left(rig):
    sent = json.loads(rig.run("ip", "-json", "-stats", "link", "show", "br0"))[0]["stats64"]["tx"]["bytes"]
    installed = [*(rig.lab.root(0) / "opt").glob("*/bin/*"), *(rig.lab.release / "images").iterdir()]
    one_copy = sum(len(zstd.compress(path.read_bytes(), 1)) for path in installed)
    assert 0.9 < sent / one_copy < 1.3
    eventually(lambda: not any(rig.sh(index, "ss -Hltn 'sport = 7444'") for index in range(3)), 5)


def test_files_are_private_and_etcd_is_not_root(rig):
    units = " ".join(f"/etc/systemd/system/{name}*.service" for name in ("etcd", "kube"))
    places = f"/srv/kubernetes /opt/kubernetes/cfg /etc/cni /var/log/kubernetes {units}"
    assert rig.sh(0, f"find {places} -type f \\( -perm /077 -o ! -user root -o ! -group root \\)") == ""
    assert rig.sh(0, "stat -c '%a %U:%G' /var/lib/etcd; ps -o user= -C etcd").split() == ["700", "etcd:etcd", "etcd"]


def test_the_control_plane_meets_the_automated_cis_controls(rig):
    api, manager, scheduler, etcd = (
        flags(rig, unit) for unit in ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd")
    )
    files = "kubelet-client-certificate kubelet-client-key kubelet-certificate-authority service-account-key-file"
    files += " etcd-certfile etcd-keyfile etcd-cafile tls-cert-file tls-private-key-file client-ca-file audit-log-path"
    named = [*map(api.get, files.split()), manager["root-ca-file"], manager["service-account-private-key-file"]]
    named += [etcd[f"{side}{kind}-file"] for side in ("", "peer-") for kind in ("cert", "key")]
    assert len(rig.sh(0, f"ls {' '.join(set(named))}").split()) == len(set(named))
    assert (api["authorization-mode"], api["service-account-extend-token-expiration"]) == ("Node,RBAC", "false")
    assert [api[f"audit-log-max{what}"] for what in ("age", "backup", "size")] == ["30", "10", "100"]
    assert not {"token-auth-file", "service-account-lookup", "auto-tls", "peer-auto-tls", "feature-gates"} & {
        *api,
        *etcd,
        *manager,
    }
    assert {etcd["client-cert-auth"], etcd["peer-client-cert-auth"], manager["use-service-account-credentials"]} == {
        "true"
    }
    assert {each["profiling"] for each in (api, manager, scheduler)} == {"false"}
    rig.kubectl("get", "--raw=/debug/pprof/", status=1)
    loaded = rig.sh(0, "journalctl -u kube-apiserver | grep 'admission controller(s) successfully'")
    assert all(name in loaded for name in ("ServiceAccount", "NamespaceLifecycle", "NodeRestriction"))
    assert "AlwaysAdmit" not in loaded
    local = rig.sh(0, "ss -Hltn '( sport = 10257 or sport = 10259 or sport = 10249 )'").splitlines()
    assert [line.split()[3].rpartition(":")[0] for line in local] == ["127.0.0.1"] * 3


def test_kubelets_meet_the_automated_cis_controls(rig):
    config = json.loads(rig.kubectl("get", "--raw=/api/v1/nodes/test-1/proxy/configz"))["kubeletconfig"]
    assert (
        config["authentication"]["anonymous"] == {"enabled": False} and config["authentication"]["x509"]["clientCAFile"]
    )
    assert (config["authorization"]["mode"], config["makeIPTablesUtilChains"]) == ("Webhook", True)
    assert not config.get("readOnlyPort")


def test_the_admin_can_be_revoked_and_is_audited_without_contents(rig):
    assert "system:masters" not in rig.kubectl("auth", "whoami")
    rig.kubectl("create", "secret", "generic", "audited", "--from-literal=word=swordfish")
    log = rig.sh(0, "cat /var/log/kubernetes/audit.log")
    (entry,) = (json.loads(line) for line in log.splitlines() if '"name":"audited"' in line)
    assert (entry["user"]["username"], entry["verb"]) == ("kbs-admin", "create")
    assert "c3dvcmRmaXNo" not in log


def test_no_key_shows_in_verbose_output_process_lists_or_open_files(rig):
    keys = rig.key_lines()
    assert "roles/host/install.sh" in rig.verbose and not any(key in rig.verbose for key in keys)
    search = "setpriv --reuid=65534 --regid=65534 --clear-groups grep -rlsFf /dev/shm/keys"
    places = "/etc /opt/kubernetes/cfg /srv /run /tmp /var/log /var/lib/{etcd,kbs,kubelet} /proc/[0-9]*/cmdline"
    for index in (0, 1):
        assert (
            rig.sh(index, f"cat >/dev/shm/keys; {search} {places} -D skip || rm /dev/shm/keys", feed="\n".join(keys))
            == ""
        )


def test_node_ports_host_ports_and_port_forward_answer(rig):
    rig.pod("page", 1, WEB_SERVER, ports=[{"containerPort": 80, "hostPort": 8088}])
    rig.apply(service("page", type="NodePort", ports=[{"port": 80, "nodePort": 30080}]))
    for url in ("10.77.0.12:8088", "10.77.0.12:30080", "10.77.0.13:30080"):
        eventually(lambda: rig.sh(3, f"curl -sm2 {url} || :") == "hello", 20)  # noqa: B023
    fetch = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:8099').read())"
    with rig.spawn("kubectl", "port-forward", "pod/page", "8099:80") as forward:
        try:
            assert "Forwarding" in forward.stdout.readline()
            assert "hello" in rig.run(sys.executable, "-c", fetch)
        finally:
            forward.kill()


WEBHOOK = """
import http.server, json, os, ssl
class Refuser(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        review["response"] = {"uid": review.pop("request")["uid"], "allowed": False, "status": {"message": "not today"}}
        self.send_response(200); self.end_headers(); self.wfile.write(json.dumps(review).encode())
open("/dev/shm/pair", "w").write(os.environ["PAIR"])
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); tls.load_cert_chain("/dev/shm/pair")
server = http.server.HTTPServer(("", 443), Refuser)
server.socket = tls.wrap_socket(server.socket, server_side=True); server.serve_forever()
"""


def test_a_webhook_behind_a_service_is_called(rig):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout - -subj /CN=hook -addext subjectAltName=DNS:hook.default.svc"
    pair = rig.run("openssl", *request.split(), quiet=True)
    template = python_pod("hook", WEBHOOK, env=[{"name": "PAIR", "value": pair}])
    where = {
        "service": {"namespace": "default", "name": "hook"},
        "caBundle": base64.b64encode(pair[pair.index("-----BEGIN CERT") :].encode()).decode(),
    }
    hook = {
        "name": "hook.kbs.test",
        "clientConfig": where,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "timeoutSeconds": 2,
    }
    hook["rules"] = [
        {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["resourcequotas"]}
    ]
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    rig.apply(
        {"apiVersion": "v1", "kind": "Pod", **template},
        service("hook", 443),
        {**kind, "metadata": {"name": "hook"}, "webhooks": [hook]},
    )
    eventually(lambda: "not today" in rig.kubectl("create", "quota", "q", "--dry-run=server", status=None))


def fetch_helm(cache, target):
    conda.install(["kubernetes-helm=3"], cache.scratch / "conda", cache.scratch / "downloads")
    shutil.copy(cache.scratch / "conda/bin/helm", target)


HELM = Recipe("helm", "fetching Helm", fetch_helm, (1,))


def test_helm_installs_a_chart(rig):
    (cache := Cache()).fill([HELM], print)
    rig.file("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}")
    rig.file(
        "chart/templates/pod.yaml",
        json.dumps({"apiVersion": "v1", "kind": "Pod", **busybox("{{ .Release.Name }}", WEB_SERVER)}),
    )
    assert "STATUS: deployed" in rig.run(
        cache.path(HELM) / "helm", "install", "charted", rig.lab.home / "chart", "--wait"
    )
    assert rig.get("pod", "charted")["status"]["phase"] == "Running"


def test_one_unreachable_node_keeps_no_other_from_its_change(rig):
    rig.configure(KUBELET_CONFIG_FILE=rig.file("kubelet.yaml", "maxPods: 77"))
    rig.sh(1, "systemctl stop ssh")
    try:
        output = rig.kbs("up", status=1)
    finally:
        rig.sh(1, "systemctl start ssh")
    assert "up on the hosts that answered" in output and "error: centos@10.77.0.12: cannot connect" in output
    assert [rig.sh(n, "grep -c 'maxPods: 77' /opt/kubernetes/cfg/kubelet-config.yaml || :") for n in range(3)] == [
        "1",
        "0",
        "1",
    ]
    rig.kbs("up")
    rig.kbs("plan")


def test_a_disk_that_fills_during_an_upload_is_named(rig):
    rig.configure(NODES=rig.hosts(1, 2, 3), SKIP_CHECKS="disk")
    rig.sh(3, "mount -t tmpfs -o size=60m tmpfs /opt")
    starts = rig.starts([0, 1, 2])
    output = rig.kbs("up", status=1)
    assert "10.77.0.14: could not receive" in output and "No space left on device" in output
    assert rig.restarted(starts) == set()
    eventually(lambda: rig.sh(3, "ls -A /opt") == "")
    rig.sh(3, "umount /opt")


def test_a_connection_cut_in_a_transfer_is_named_and_the_next_up_converges(rig):
    with rig.spawn(KBS, "up") as run:
        assert any("10.77.0.14: sending" in line for line in run.stdout)
        run.send_signal(signal.SIGSTOP)
        # Without its sshd, the host's shell has lost its connection.
        rig.sh(3, "kill $(pgrep -f '^sshd: centos')")
        run.send_signal(signal.SIGCONT)
        output = run.stdout.read()
    assert run.returncode == 1 and "10.77.0.14: the connection was lost" in output
    rig.kbs("up")
    assert len(rig.ready_nodes()) == 4
    rig.kbs("plan")


def test_remove_waits_for_the_pods_of_a_live_node_that_ssh_cannot_reach(rig):
    template = busybox(
        "slow", "B=/bin/busybox; trap '$B sleep 5; : >/results/ended; exit' TERM; $B sleep 1d & wait", "test-3"
    )
    template["spec"] |= {
        "terminationGracePeriodSeconds": 30,
        "volumes": [{"name": "out", "hostPath": {"path": "/var/tmp"}}],
    }
    template["spec"]["containers"][0]["volumeMounts"] = [{"name": "out", "mountPath": "/results"}]
    rig.apply({"apiVersion": "v1", "kind": "Pod", **template})
    rig.kubectl("wait", "--for=condition=Ready", "pod/slow", "--timeout=90s")
    rig.sh(3, "systemctl stop ssh")
    rig.configure(NODES=rig.hosts(1, 2))
    assert "not touched" in rig.kbs("remove", "test-3", "--yes", "--delete-unmanaged-pods")
    rig.sh(3, "test -e /var/tmp/ended")
