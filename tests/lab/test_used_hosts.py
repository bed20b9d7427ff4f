"""Hosts with remnants of other software or unusual basics: the cluster works, or preflight names the cause."""

import json
import re
import shlex
from contextlib import contextmanager

import pytest

from tests.lab.surroundings import blank_hosts

MASTER, NODE, SPARE = range(3)
FUNCTIONS = r"""
    put() { mkdir -p "${1%/*}"; printf "$2\n" >"$1"; }
    start_dummy() { put "/etc/systemd/system/$1.service" "[Service]\nExecStart=$2"; systemctl start "$1"; }
"""
PODMAN_CONFIG = "/etc/cni/net.d/87-podman-bridge.conflist"
PODMAN_NETWORK = {"cniVersion": "0.4.0", "name": "podman", "plugins": [{"type": "bridge"}, {"type": "firewall"}]}
HARMLESS = rf"""
    echo "$(hostname -I) $(hostname)" >/etc/hosts
    sysctl -qw net.ipv6.conf.all.disable_ipv6=1
    ip route delete default
    mount --bind /var/lib /var/lib; mount -o remount,bind,noexec /var/lib
    for file in /etc/resolv.conf /etc/fstab /etc/hosts /etc/os-release; do printf '# caf\xe9 \0' >>$file; done
    put /etc/systemd/system/containerd.service.d/proxy.conf '[Service]\nEnvironment=NO_PROXY=*\nLimitCORE=0'
    put /usr/lib/systemd/system/kubelet.service.d/1.conf '[Service]\nExecStart=\nExecStart=/usr/bin/kubelet'
    put /etc/systemd/system/kubelet.service.d/1.conf '[Service]\nCPUAccounting=true'
    put {PODMAN_CONFIG} '{json.dumps(PODMAN_NETWORK)}'
    put /etc/cni/net.d/05-cilium.conflist.bak invalid
    put /etc/containerd/conf.d/old.toml invalid
    put /var/lib/kubelet/pki/kubelet-client-current.pem invalid
    put /var/lib/kubelet/cpu_manager_state '{{"policyName":"none","defaultCpuSet":"","checksum":1353318690}}'
    ip link add cni0 type bridge
    iptables -t nat -N KUBE-SERVICES
    iptables -t nat -A KUBE-SERVICES -d 192.168.3.1 -p tcp -j DNAT --to-destination 127.0.0.1:1
    for chain in PREROUTING OUTPUT; do
        iptables -t nat -A $chain -m comment --comment 'kubernetes service portals' -j KUBE-SERVICES
    done
"""
KUBEADM_DROP_IN = r"[Service]\nExecStart=\nExecStart=/usr/bin/kubelet"
# The command that makes each remnant, by what the report must name.
REMNANTS = {
    "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf": f"put $path '{KUBEADM_DROP_IN}'",
    "/run/systemd/system/kube-.service.d/a.conf": r"put $path '[Unit]\nRequires=crio.service'",
    "/etc/systemd/system/containerd.service.d/b.conf": r"put $path '[Service]\nEnvironmentFile=/etc/default/gone'",
    "/etc/systemd/system/kubelet.service": "start_dummy kubelet true",
    "kube-proxy.service is masked": "systemctl mask kube-proxy",
    "kbs-host.service is masked": "systemctl mask --runtime kbs-host",
    "/etc/cni/net.d/10-flannel.conflist": "put $path {}",
    "/etc/cni/net.d/1-k8s.conf": "put $path {}",
    "/etc/rancher/rke2": "mkdir -p $path",
    "/var/snap/microk8s": "mkdir -p $path",
    "/opt/kubernetes/bin/kubelet": "put $path old",
    "/var/lib/kubelet/cpu_manager_state": """put $path '{"policyName":"static"}'""",
    "/var/lib/kubelet/memory_manager_state": ": >$path",
    "cni0": "ip link add cni0 type bridge; ip address add 10.244.1.1/24 dev cni0",
    "inet filter forward": "nft 'table inet filter { chain forward { type filter hook forward priority 0; '"
    "'policy drop; }; }'",
}


@pytest.fixture(scope="module")
def rig():
    with blank_hosts(1, 1, spare=1) as rig:
        for index in (MASTER, NODE):
            rig.sh(index, FUNCTIONS + HARMLESS)
        rig.kbs("up")
        yield rig


@contextmanager
def configure_spare(rig, setup, **settings):
    """Runs the script `setup` on the spare host and lists it in NODES. Wipes it afterwards."""
    try:
        rig.sh(SPARE, FUNCTIONS + setup)
        with rig.configured(NODES=rig.hosts(NODE, SPARE), **settings):
            yield
    finally:
        rig.lab.wipe(SPARE)


def get_problems(rig):
    return json.loads(rig.kbs("preflight", "--output=json", status=1, quiet=True))["problems"]


def get_check_name(problem):
    return "".join(re.findall(r"\[([\w-]+)]$", problem["what"]))


def follow_advice(rig, index, problem):
    """Runs the commands in the problem's `next` line."""
    command = r"\b(?:rm|mv|mount -o|systemctl|ip link|nft insert|groupadd|useradd) (?:[^;,]|,\S)+"
    commands = re.findall(command, problem["next"])
    assert commands, problem
    rig.sh(index, "\n".join(commands))


def test_a_cluster_works_with_harmless_remnants_and_unusual_basics(rig):
    rig.kbs("validate")
    assert rig.get("pods", "-n", "kube-system")["items"][0]["status"]["podIP"].startswith("172.16.")
    with rig.nothing_changes((MASTER, NODE)):
        assert "warning" not in rig.kbs("up")


def test_port_forwarding_works_where_localhost_was_missing(rig):
    with rig.spawn(
        "kubectl", "port-forward", "--address=127.0.0.1", "-nkube-system", "deploy/coredns", ":8080"
    ) as process:
        try:
            address = re.search(r"127\.0\.0\.1:\d+", process.stdout.readline())[0]
            assert rig.run("curl", "-sS", "--max-time", "20", f"http://{address}/health") == "OK"
        finally:
            process.kill()


def test_up_restores_a_lost_localhost_entry(rig):
    rig.sh(MASTER, "grep -av localhost /etc/hosts >/run/hosts; cat /run/hosts >/etc/hosts")
    rig.kbs("up")
    assert rig.sh(MASTER, "grep -ac localhost /etc/hosts") == "1"


def test_every_remnant_is_named_and_the_advice_makes_the_host_join(rig):
    setup = "\n".join(f"path={shlex.quote(name)}; {command}" for name, command in REMNANTS.items())
    with configure_spare(rig, f"sed -i /localhost/d /etc/hosts; {setup}"):
        hosts_file, problems = rig.sh(SPARE, "cat /etc/hosts"), get_problems(rig)
        assert len(problems) == len(REMNANTS)
        assert [name for name in REMNANTS if not any(name in problem["what"] for problem in problems)] == []
        for problem in problems:
            follow_advice(rig, SPARE, problem)
        rig.kbs("up")
        rig.kbs("validate")
        rig.configure(NODES=rig.hosts(NODE))
        rig.kbs("remove", rig.lab.address(SPARE), "--yes")
        assert rig.sh(SPARE, "cat /etc/hosts") == hosts_file


def test_a_running_kubeadm_cluster_gets_one_error(rig):
    setup = f"""
        put /etc/kubernetes/kubelet.conf ''
        put /etc/systemd/system/kubelet.service.d/10-kubeadm.conf '[Service]\\nExecStart=\\nExecStart=sleep 1d'
        start_dummy kubelet true
        systemd-run systemd-socket-activate --listen 10250 true
        {REMNANTS["cni0"]}"""
    with configure_spare(rig, setup):
        (problem,) = get_problems(rig)
        assert "cannot import" in problem["what"]


def test_a_containerd_without_a_unit_is_named(rig):
    setup = """
        put /var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db ''
        mkdir /run/containerd
        systemd-run --unit other flock /var/lib/containerd/*/meta.db \
            systemd-socket-activate --listen /run/containerd/containerd.sock true
        until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.05; done"""
    with configure_spare(rig, setup):
        (problem,) = get_problems(rig)
        assert "containerd.sock" in problem["what"]
        assert "meta.db" in problem["what"]
        rig.sh(SPARE, "systemctl stop other")
        rig.kbs("preflight")


def test_with_no_network_plugin_podmans_config_is_refused(rig):
    settings = {"MASTERS": rig.hosts(SPARE), "NETWORK_PLUGIN": "none", "CERT_DIR": rig.lab.home / "other-certs"}
    with configure_spare(rig, f"put {PODMAN_CONFIG} '{json.dumps(PODMAN_NETWORK)}'", **settings):
        rig.configure(NODES=rig.hosts(SPARE))
        (problem,) = get_problems(rig)
        assert PODMAN_CONFIG in problem["what"]
        follow_advice(rig, SPARE, problem)
        rig.kbs("preflight")


def test_unusable_file_systems_and_missing_basics_are_named(rig):
    setup = """
        mount --bind /srv /srv; mount -o remount,bind,ro /srv
        mkdir /var/full; ln -s /var/full /var/lib/kubelet; mount -t tmpfs -o size=3g,nr_inodes=9 tmpfs /var/full
        mkdir /etc/cni; mount -t tmpfs -o size=4k tmpfs /etc/cni
        mv /usr/bin/{gzip,setpriv} /root
        userdel haproxy
        echo "$(hostname -I) $(hostname)" >/etc/hosts; mount --bind -o ro /etc/hosts /etc/hosts"""
    expected = {
        ("mounts", "/srv is mounted ro"),
        ("disk", "inodes in /var/lib/kubelet"),
        ("disk", "free in /etc/cni/net.d"),
        ("commands", "gzip, setpriv"),
        ("accounts", "user haproxy"),
        ("localhost", "/etc/hosts"),
    }
    with configure_spare(rig, setup, MASTERS=rig.hosts(MASTER, SPARE)):
        problems = get_problems(rig)
        found = {
            (name, text) for name, text in expected for p in problems if get_check_name(p) == name and text in p["what"]
        }
        assert (found, len(problems)) == (expected, len(expected))
        for problem in problems:
            if get_check_name(problem) == "accounts" or "mounted ro" in problem["what"]:
                follow_advice(rig, SPARE, problem)
        rig.sh(SPARE, "umount /var/full /etc/cni /etc/hosts; mv /root/{gzip,setpriv} /usr/bin")
        rig.kbs("preflight")


def test_a_configured_mount_that_is_absent_is_named(rig):
    with configure_spare(rig, "echo '/var/opt /var/lib/containerd none bind,nofail,X-mount.mkdir' >>/etc/fstab"):
        (problem,) = get_problems(rig)
        assert "/var/lib/containerd" in problem["what"]
        rig.sh(SPARE, "mount -a")
        rig.kbs("preflight")


def test_a_command_that_the_probe_needs_is_named(rig):
    with configure_spare(rig, "rm /usr/bin/ss /usr/bin/flock"):
        (problem,) = get_problems(rig)
        assert "flock, ss" in problem["what"]


def test_a_drop_in_that_appears_later_is_refused_before_any_restart(rig):
    path = "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf"
    rig.sh(NODE, f"{FUNCTIONS} put {path} '{KUBEADM_DROP_IN}'")
    with rig.nothing_changes((MASTER, NODE)):
        assert path in rig.kbs("up", "--set", "KUBELET_EXTRA_ARGS=--v=1", status=1)
    follow_advice(rig, NODE, *get_problems(rig))
    rig.kbs("preflight")


def test_a_drop_in_whose_command_fails_is_named_with_the_failure(rig):
    path = "/run/systemd/system/kube-proxy.service.d/fail.conf"
    drop_in = r"[Service]\nExecStartPre=false\nRestartSec=0.2"
    rig.sh(NODE, f"{FUNCTIONS} put {path} '{drop_in}'; systemctl daemon-reload; systemctl stop kube-proxy")
    try:
        assert path in rig.kbs("up", status=1)
    finally:
        rig.sh(NODE, f"rm {path}; systemctl daemon-reload")
    rig.kbs("up")


def test_a_node_with_no_nameserver_is_named_and_blocks_nothing(rig):
    rig.sh(NODE, "mv /etc/resolv.conf /root; : >/etc/resolv.conf")
    try:
        assert re.search(rf"warning: {rig.lab.address(NODE)}: .*\[resolver]", rig.kbs("preflight"))
    finally:
        rig.sh(NODE, "mv /root/resolv.conf /etc")


@pytest.mark.parametrize(
    "damage", [": >$file", "truncate -s 70 $file", "size=$(stat -c %s $file); : >$file; truncate -s $size $file"]
)
def test_the_probe_reads_damaged_state(rig, damage):
    files = "/var/lib/kbs/installed /var/lib/kbs/digests/* /var/lib/kbs/owner.json /run/kbs/started/*"
    rig.sh(NODE, f"tar -cPf /root/state.tar {files}; for file in {files}; do {damage}; done")
    try:
        rig.kbs("preflight")
    finally:
        rig.sh(NODE, "tar -xPf /root/state.tar")


def test_a_host_that_lost_its_owner_file_is_not_taken_for_another_installers(rig):
    rig.sh(NODE, "rm /var/lib/kbs/owner.json")
    (problem,) = get_problems(rig)
    assert "/var/lib/kbs/owner.json" in problem["what"]
    rig.sh(NODE, "cat >/var/lib/kbs/owner.json", feed=rig.sh(MASTER, "cat /var/lib/kbs/owner.json"))
    rig.kbs("preflight")


def test_the_configured_container_storage_directory_is_checked(rig):
    settings = {"MASTERS": rig.hosts(SPARE), "CERT_DIR": rig.lab.home / "other-certs"}
    with configure_spare(rig, "mkdir /var/data; mount --bind -o ro /var/data /var/data", **settings):
        rig.configure(NODES=rig.hosts(SPARE), CONTAINER_STORAGE_DIR="/var/data/containerd")
        (problem,) = get_problems(rig)
        assert "/var/data/containerd" in problem["what"]
        follow_advice(rig, SPARE, problem)
        rig.kbs("preflight")
