"""Hosts that keep firewalld and NetworkManager on: two masters and a node."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import compress

import pytest

from tests.lab import extras
from tests.lab.rig import WEB_SERVER, eventually, service
from tests.lab.surroundings import blank_hosts, connects

MASTER, OTHER_MASTER, NODE, SPARE, OUTSIDE = 0, 1, 2, 3, None
NODE_PORT, HOST_PORT = 30080, 8088
USERS_OWN = "find /etc/firewalld -type f | sort | xargs sha256sum; firewall-cmd --list-all-zones"


@pytest.fixture(scope="module")
def rig():
    with blank_hosts(2, 1, spare=1) as rig:
        extras.install(rig, NODE, "network-manager")
        rig.sh(NODE, "systemctl enable --now NetworkManager")
        for index in (MASTER, OTHER_MASTER, NODE):
            rig.sh(index, "systemctl enable --now firewalld")
        rig.sh(MASTER, "firewall-cmd --add-port=8080/tcp --add-port=8081/tcp")
        rig.sh(MASTER, "firewall-cmd --add-rich-rule='rule port port=99 protocol=tcp accept'")
        rig.refusal = rig.kbs("up", status=1)
        rig.sh(MASTER, "firewall-cmd --runtime-to-permanent")
        # Cloud images often trust the whole private network.
        rig.sh(OTHER_MASTER, "firewall-cmd --set-default-zone=trusted")
        rig.before = rig.sh(MASTER, USERS_OWN)
        rig.kbs("up")
        yield rig


def check_from_outside(rig, index, port):
    eventually(lambda: rig.run("curl", "-sm2", f"http://{rig.lab.address(index)}:{port}", status=None) == "hello\n")


def check_traffic(rig):
    eventually(lambda: rig.fetch("client", "http://page").strip() == "hello")
    for index in (MASTER, NODE):
        check_from_outside(rig, index, NODE_PORT)
    sources = (MASTER, OTHER_MASTER, NODE, OUTSIDE)
    for target, port, allowed in [
        *((master, port, {MASTER, OTHER_MASTER}) for master in (MASTER, OTHER_MASTER) for port in (2379, 2380)),
        (MASTER, 6443, set(sources)),
        (NODE, 10250, {MASTER, OTHER_MASTER, NODE}),
    ]:
        with ThreadPoolExecutor() as pool:
            answers = pool.map(partial(connects, rig, address=rig.lab.address(target), port=port), sources)
        assert set(compress(sources, answers)) == allowed, port
    assert [rig.sh(index, "firewall-cmd --state") for index in (MASTER, OTHER_MASTER, NODE)] == ["running"] * 3


def test_rules_that_a_reload_would_lose_stop_the_run(rig):
    for words in ("8080/tcp in public", 'port="99"', "[firewall]", "--runtime-to-permanent"):
        assert words in rig.refusal


def test_pods_talk_and_etcd_is_open_to_masters_alone(rig):
    rig.check_pods_talk(server=NODE, client=MASTER)
    rig.apply(
        service("outside", type="NodePort", selector={"app": "page"}, ports=[{"port": 80, "nodePort": NODE_PORT}])
    )
    check_traffic(rig)
    assert "refused" in rig.fetch("page", f"http://{rig.lab.address(OTHER_MASTER)}:2379")
    rig.kbs("plan")


def test_network_manager_leaves_the_pod_links_alone(rig):
    rig.sh(NODE, "ip link add other up type bridge; ip address add 10.66.0.1/24 dev other")

    def states():
        return dict(line.split(":") for line in rig.sh(NODE, "nmcli -t -f DEVICE,STATE device").splitlines())

    eventually(lambda: states().get("other", "unmanaged") != "unmanaged")
    assert {state for link, state in states().items() if link.startswith(("cni", "veth"))} == {"unmanaged"}


def test_after_a_reload(rig):
    for index in (MASTER, OTHER_MASTER, NODE):
        rig.sh(index, "firewall-cmd --reload")
    check_traffic(rig)


def test_after_a_reboot(rig):
    for step in (rig.lab.power_off, rig.lab.power_on):
        for index in (MASTER, OTHER_MASTER, NODE):
            step(index)
    check_traffic(rig)
    eventually(lambda: "is healthy" in rig.kbs("validate", status=None))
    rig.kbs("plan")


def test_a_new_node_is_let_in_and_may_turn_firewalld_on_later(rig):
    assert not connects(rig, SPARE, rig.lab.address(NODE), 10250)
    rig.pod("on-host-port", NODE, WEB_SERVER, ports=[{"containerPort": 80, "hostPort": HOST_PORT}])
    rig.configure(NODES=rig.hosts(NODE, SPARE))
    rig.kbs("up")
    check_from_outside(rig, NODE, HOST_PORT)
    assert connects(rig, SPARE, rig.lab.address(NODE), 10250)
    rig.sh(SPARE, "systemctl start firewalld")
    rig.kbs("validate")


def test_a_node_that_becomes_a_master_keeps_its_vote_when_the_run_fails(rig):
    def state(unit):
        return rig.sh(NODE, f"systemctl show -P ActiveState {unit}")

    rig.configure(MASTERS=rig.hosts(MASTER, OTHER_MASTER, NODE))
    assert "does not pass its gate" in rig.kbs("up", "--set", "ADMISSION_CONTROL=AlwaysDeny", status=1)
    assert (state("etcd"), state("kube-apiserver")) == ("active", "inactive")
    assert "was undone on centos@10.77.0.13" in rig.kbs("up", "--set", "KUBELET_EXTRA_ARGS=--bogus", status=1)
    assert (state("etcd"), state("kube-apiserver")) == ("active", "active")
    rig.kbs("up")
    assert len(rig.etcd_members(NODE)) == 3


def test_no_command_reloads_a_firewall_that_would_lose_rules(rig):
    rig.sh(MASTER, "firewall-cmd --add-port=8082/tcp")
    with rig.nothing_changes([MASTER, SPARE]), rig.configured(NODES=rig.hosts(NODE)):
        for command in ("redeploy masters --force", "remove test-3 --yes", "down --yes"):
            assert "8082/tcp in public [firewall]" in rig.kbs(*command.split(), status=1)
    rig.sh(MASTER, "firewall-cmd --remove-port=8082/tcp")


def test_down_leaves_the_firewall_as_it_was(rig):
    rig.kbs("down", "--yes")
    assert rig.sh(MASTER, USERS_OWN) == rig.before
    assert "kbs" not in rig.sh(MASTER, "nft list ruleset")
    assert rig.sh(NODE, "ls /etc/NetworkManager/conf.d") == ""
