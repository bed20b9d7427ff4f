"""A company's network: a file mirror, a private registry, a proxy, its own packages, and two interfaces a host."""

import base64
import json
import re
from contextlib import ExitStack

import pytest

from tests.lab import extras
from tests.lab.rig import eventually
from tests.lab.surroundings import (
    GATEWAY,
    add_link,
    blank_hosts,
    mirror_of,
    newest_release,
    pod_address,
    proxy,
    serving,
)

MASTER, NODE, OUTSIDER = range(3)
CLUSTER_ADDRESSES = ["10.88.0.11", "10.88.0.12"]
REGISTRY = f"{GATEWAY}:5000"
CLOSED_PORT = f"{GATEWAY}:5998"
# A registry that only its mirror can serve.
MIRRORED_REGISTRY = f"{GATEWAY}:5999"
MIRRORS = f"docker.io=https://{REGISTRY} {MIRRORED_REGISTRY}=https://{REGISTRY}"

# The packages hold the host's own programs, which are then taken off it.
DNF_REPOSITORY = r"""
mkdir /var/repository; cd /var/repository
package() {
  printf '%s\n' "Name: $1" 'Version: 1' 'Release: 1' 'Summary: test' 'License: GPL' 'AutoReqProv: no' '%description' \
    '%install' "install -D $(realpath $2) %{buildroot}$2" '%files' "$2" >$1.spec
  rpmbuild --quiet -bb --define "_rpmdir $PWD" --define '__os_install_post %{nil}' \
    --define '_build_id_links none' $1.spec
  rm $2
}
package nftables /usr/sbin/nft
package iptables-nft /usr/sbin/iptables
createrepo_c --quiet .
mkdir -p /etc/yum.repos.d /etc/dnf/vars; echo 9 >/etc/dnf/vars/releasever
printf '[local]\nname=local\nbaseurl=file:///var/repository\ngpgcheck=0\n' >/etc/yum.repos.d/local.repo
rm /usr/bin/apt-get
"""
APT_REPOSITORY = r"""
cd /var/repository
{ dpkg-deb -f nftables.deb; echo Filename: ./nftables.deb; stat -c 'Size: %s' nftables.deb
  echo "SHA256: $(sha256sum <nftables.deb | cut -c-64)"; } >Packages
echo 'deb [trusted=yes] file:/var/repository ./' >/etc/apt/sources.list
dpkg --purge --force-depends nftables
"""
MANIFESTS = """
apiVersion: example.test/v1
kind: AllowList
metadata: {name: first, namespace: shop}
spec: {size: 1}
---
apiVersion: v1
kind: Secret
metadata: {name: login, namespace: shop}
stringData: {word: swordfish}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: allowlists.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: AllowList, plural: allowlists}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
# Charts often give a namespace to kinds that have none.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: shopper, namespace: shop}
---
apiVersion: other.test/v1
kind: AllowList
metadata: {name: first, namespace: shop}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: allowlists.other.test}
spec:
  group: other.test
  scope: Namespaced
  names: {kind: AllowList, plural: allowlists}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""


def write_auth_file(rig, password):
    login = {"auths": {REGISTRY: {"auth": base64.b64encode(f"me:{password}".encode()).decode()}}}
    return rig.file(f"auth-{password}.json", json.dumps(login))


def prepare_hosts(rig, proxy_url):
    extras.install(rig, NODE, "dnf")
    rig.sh(NODE, DNF_REPOSITORY)
    (repository := rig.lab.root(MASTER) / "var/repository").mkdir()
    (repository / "nftables.deb").write_bytes((extras.folder() / "nftables.deb").read_bytes())
    rig.sh(MASTER, APT_REPOSITORY)
    for index in (MASTER, NODE):
        add_link(rig, index, f"{CLUSTER_ADDRESSES[index]}/24")
        # An administrator has given every login and every unit the proxy.
        everywhere = f"HTTPS_PROXY={proxy_url} HTTP_PROXY={proxy_url} https_proxy={proxy_url}"
        rig.sh(index, f"printf '%s\\n' {everywhere} >>/etc/environment; systemctl set-environment {everywhere}")


@pytest.fixture(scope="module")
def rig():
    with blank_hosts(1, 1, spare=1) as rig, ExitStack() as stack:
        release, ca = newest_release(rig), rig.lab.home / "ca.pem"
        mirror, downloads = mirror_of(rig, release)
        registry = ("--address", GATEWAY, "--port=5000", "--tls", ca, "--login=me:secret")
        stack.enter_context(serving(rig, "registry_server", *release.glob("images/*.tar"), *registry))
        proxy_url, rig.proxy_log = stack.enter_context(proxy(rig, extras.folder() / "tinyproxy/usr/bin/tinyproxy"))
        prepare_hosts(rig, proxy_url)
        rig.environment = {"XDG_CACHE_HOME": str(rig.lab.home / "cache")}
        rig.configure(
            **downloads,
            PAUSE_IMAGE=None,
            IMAGE_REPOSITORY=REGISTRY,
            DNS_IMAGE=f"{REGISTRY}/coredns/coredns:v1.8.4",
            REGISTRY_MIRRORS=MIRRORS,
            REGISTRY_CA_FILE=ca,
            REGISTRY_AUTH_FILE=write_auth_file(rig, "secret"),
            HTTPS_PROXY=proxy_url,
            HTTP_PROXY=proxy_url,
            CLUSTER_INTERFACE="eth1",
            CONTAINER_STORAGE_DIR="/var/data/containers",
            NODE_LABELS=f"tier=web disk=ssd@{rig.lab.address(MASTER)}",
            NODE_TAINTS="gpu=yes:PreferNoSchedule",
            MANIFESTS_DIR=rig.file("manifests/shop.yaml", MANIFESTS).parent,
        )
        with serving(rig, *mirror, "--corrupt=kube-proxy"):
            before = rig.files([MASTER, NODE])
            rig.refusal = rig.kbs("up", status=1)
            rig.refusal_changed = rig.files([MASTER, NODE]) != before
        with serving(rig, *mirror):
            rig.creation = rig.kbs("up")
        yield rig


def test_a_corrupted_file_is_refused_by_name(rig):
    assert re.search(r"error: .*kube-proxy.*checksum", rig.refusal)
    assert not rig.refusal_changed


def test_pods_run_from_the_private_registry_in_the_chosen_folder(rig):
    rig.check_pods_talk(server=NODE, client=MASTER)
    images = rig.sh(NODE, "/opt/kubernetes/bin/ctr -n k8s.io images ls -q").split()
    assert {f"{REGISTRY}/pause:3.10.1", "docker.io/library/busybox:lab"} <= set(images)
    assert rig.sh(NODE, "find /var/data/containers -name busybox; [[ ! -e /var/lib/containerd ]]")
    assert rig.sh(NODE, "grep -rl secret /opt/kubernetes/cfg | xargs stat -c %a | sort -u") == "600"


def test_only_downloads_and_image_pulls_use_the_proxy(rig):
    rig.kbs("validate")
    targets = set(re.findall(r"Request \(.*\): (CONNECT \S+|GET http://[^:/]+)", rig.proxy_log.read_text()))
    assert targets == {f"CONNECT {REGISTRY}", "GET http://127.0.0.1"}


def check_new_pod_pulls(rig):
    rig.kubectl("delete", "pod", "pulled", "--ignore-not-found")
    rig.pod("pulled", MASTER, image=f"{MIRRORED_REGISTRY}/library/busybox:lab", imagePullPolicy="Always")


@pytest.mark.parametrize("setting", ["REGISTRY_AUTH_FILE", "HTTPS_PROXY", "REGISTRY_MIRRORS"])
def test_a_change_that_breaks_image_pulls_is_rolled_back(rig, setting):
    broken_values = {
        "REGISTRY_AUTH_FILE": write_auth_file(rig, "wrong"),
        "HTTPS_PROXY": f"http://{CLOSED_PORT}",
        "REGISTRY_MIRRORS": f"docker.io=https://{REGISTRY} {MIRRORED_REGISTRY}=https://{CLOSED_PORT}",
    }
    check_new_pod_pulls(rig)
    with rig.configured(**{setting: broken_values[setting]}), rig.nothing_changes([NODE]):
        assert f"{MIRRORED_REGISTRY}/library/busybox@sha256:" in rig.kbs("up", status=1)
    rig.kbs("plan")
    check_new_pod_pulls(rig)
    assert rig.sh(MASTER, "ls -A /var/lib/kubelet/static-pods") == ""


def test_a_change_that_keeps_image_pulls_working_is_committed(rig):
    check_new_pod_pulls(rig)
    with rig.configured(REGISTRY_MIRRORS=f"{MIRRORS} {CLOSED_PORT}=https://{REGISTRY}"):
        assert "checking image pulls" in rig.kbs("up")
        rig.kbs("plan")
    rig.kbs("up")


def test_missing_packages_are_installed_with_dnf_and_apt_and_only_once(rig):
    assert sorted(rig.sh(NODE, "rpm -qa --qf '%{NAME} '").split()) == ["iptables-nft", "nftables"]
    assert rig.sh(MASTER, "dpkg-query -Wf '${Status}' nftables") == "install ok installed"
    assert f"{rig.hosts(MASTER)}: installing nftables\n" in rig.creation
    assert "installing" not in rig.kbs("up")


def test_the_chosen_interface_is_used_throughout(rig):
    assert [node["status"]["addresses"][0]["address"] for node in rig.get("nodes")["items"]] == CLUSTER_ADDRESSES
    assert rig.get("endpointslice", "kubernetes")["endpoints"][0]["addresses"] == CLUSTER_ADDRESSES[:1]
    assert "10.77." not in rig.etcdctl(MASTER, "member list")
    assert "dev eth1" in rig.sh(MASTER, f"ip route get {pod_address(rig, 'page')}")
    assert "10.77.0.11:6443" not in rig.sh(NODE, "ss -Htn")
    rig.kbs("plan", "--set", "CLUSTER_INTERFACE=", "--set", "CLUSTER_SUBNET=10.88.0.0/16")
    assert "cannot move" in rig.kbs("plan", "--set", "CLUSTER_INTERFACE=eth0", status=1)


def test_pods_talk_again_after_the_link_is_bounced(rig):
    rig.sh(NODE, "systemctl stop kbs-network-mend.{timer,service}; ip link set eth1 down; ip link set eth1 up")
    assert "hello" not in rig.fetch("client", f"http://{pod_address(rig, 'page')}")
    assert "a route is amiss" in rig.kbs("validate", status=None)
    rig.sh(NODE, "systemctl start kbs-network-mend.timer")
    eventually(lambda: rig.fetch("client", "http://page").strip() == "hello")


def test_labels_and_taints_follow_the_config_and_leave_others_alone(rig):
    def marks(name):
        node = rig.get("node", name)
        labels = {key: value for key, value in node["metadata"]["labels"].items() if "/" not in key}
        return labels, {taint["key"] for taint in node["spec"].get("taints", []) if "/" not in taint["key"]}

    assert [marks("test-0"), marks("test-1")] == [({"disk": "ssd"}, set()), ({"tier": "web"}, {"gpu"})]
    rig.kubectl("label", "node", "test-1", "theirs=yes")
    rig.kubectl("taint", "node", "test-1", "theirs:PreferNoSchedule")
    rig.configure(NODE_LABELS="zone=a", NODE_TAINTS=None)
    rig.kbs("up")
    assert [marks("test-0"), marks("test-1")] == [({}, set()), ({"zone": "a", "theirs": "yes"}, {"theirs"})]


def test_own_manifests_are_applied_and_then_kept_up(rig):
    assert rig.get("-n", "shop", "allowlist.example.test", "first")["spec"] == {"size": 1}
    rig.file("manifests/shop.yaml", MANIFESTS.replace("size: 1", "size: 2"))
    planned = rig.kbs("plan", status=2)
    assert "allowlist/first" in planned
    assert "login" not in planned and "shopper" not in planned
    rig.kbs("up")
    assert rig.get("-n", "shop", "allowlist.example.test", "first")["spec"] == {"size": 2}
    rig.kbs("plan")


def test_a_range_that_is_not_masqueraded_sees_the_pods_own_address(rig):
    outsider = rig.lab.address(OUTSIDER)
    rig.sh(OUTSIDER, "systemd-run --unit=web python3 -m http.server --directory /srv 80")
    rig.sh(OUTSIDER, f"ip route add 172.16.0.0/16 via {rig.lab.address(MASTER)}")

    def seen_as(word):
        eventually(lambda: "404" in rig.fetch("client", f"http://{outsider}/{word}"))
        return rig.sh(OUTSIDER, f"journalctl --sync; journalctl -q -o cat -u web | grep /{word}").split()[0]

    assert seen_as("before") == rig.lab.address(MASTER)
    rig.configure(NON_MASQUERADE_CIDR=f"{outsider}/32")
    rig.kbs("up")
    assert seen_as("after") == pod_address(rig, "client")


def test_downloaded_binaries_are_tried_on_a_host_that_joins(rig):
    add_link(rig, OUTSIDER, "10.88.0.13/24")
    rig.sh(OUTSIDER, "ip route flush root 172.16.0.0/16; rm /usr/lib/x86_64-linux-gnu/libseccomp.so.2*")
    with rig.nothing_changes([MASTER, NODE]), rig.configured(NODES=rig.hosts(NODE, OUTSIDER)):
        assert "10.77.0.13: runc does not start" in rig.kbs("up", status=1)
