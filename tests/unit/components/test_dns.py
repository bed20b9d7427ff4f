import pytest

from bootstrap.cluster.objects import Live, title
from bootstrap.components.addons import DNS_CONFIG_MAP, DNS_DEPLOYMENT, addon_objects
from bootstrap.components.dns import DnsUpstream, find_resolver_problem, plan_dns_upstream
from tests.unit.builder import address, blank, build, live, settings

USABLE, EMPTY = "nameserver 10.0.0.1\n", ""
BUDGET = "kube-system/poddisruptionbudget/coredns"


def build_facts(**resolv_conf_by_host):
    return {address(host): blank(host, files={"/etc/resolv.conf": text}) for host, text in resolv_conf_by_host.items()}


def plan_addons(cluster=None, current=None, **resolv_conf_by_host):
    """Returns the add-ons as the API would have them. A host that is not named is unreachable."""
    cluster = cluster or live(nodes="n1 n2").cluster
    upstream = plan_dns_upstream(cluster, build_facts(**resolv_conf_by_host), current)
    addons = {title(item): item for item in addon_objects(cluster, *upstream)}
    addons[DNS_DEPLOYMENT]["metadata"]["generation"] = 1
    return Live(others=addons)


def get_pod_template(addons):
    return addons.others[DNS_DEPLOYMENT]["spec"]["template"]


def forwards_queries(addons):
    return "forward ." in addons.others[DNS_CONFIG_MAP]["data"]["Corefile"]


@pytest.mark.parametrize(
    ("resolv_conf", "expected"),
    [
        ("", "no nameserver"),
        ("# nameserver 10.0.0.1\nsearch lan\nnameserver\n", "no nameserver"),
        ("nameserver dns.example.com", "not an IP address"),
        ("nameserver 127.0.0.53", "loopback"),
        ("nameserver 0.0.0.0", "loopback"),
        ("nameserver 10.0.0.1\nnameserver ::1", "loopback"),
        ("nameserver 2001:db8::1", "IPv6"),
        ("nameserver 192.168.3.100", "DNS_SERVER_IP"),
    ],
)
def test_an_unusable_resolver_is_named(resolv_conf, expected):
    assert expected in find_resolver_problem(blank("n1", files={"/etc/resolv.conf": resolv_conf}), settings())


@pytest.mark.parametrize(
    "files",
    [
        {"/etc/resolv.conf": "nameserver 2001:db8::1\nnameserver 10.0.0.1"},
        {"/etc/resolv.conf": "nameserver 127.0.0.53", "/run/systemd/resolve/resolv.conf": USABLE},
    ],
)
def test_one_ipv4_nameserver_is_enough(files):
    assert find_resolver_problem(blank("n1", files=files), settings()) is None


def test_usable_resolvers_add_nothing_to_the_pod_template():
    template = get_pod_template(plan_addons(m1=USABLE, n1=USABLE, n2=USABLE))
    assert "affinity" not in template["spec"]
    assert template["metadata"].keys() == {"labels"}


def test_coredns_keeps_its_upstream_and_avoids_the_host_without_one():
    addons = plan_addons(m1=USABLE, n1=EMPTY, n2=USABLE)
    affinity = get_pod_template(addons)["spec"]["affinity"]["nodeAffinity"]
    assert affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"] == [
        {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n1"]}]}
    ]
    assert forwards_queries(addons)
    assert BUDGET in addons.others


def test_coredns_tolerates_the_taint_of_its_only_host_and_has_no_disruption_budget():
    addons = plan_addons(build(nodes="n1 n2", NODE_TAINTS="gpu:NoSchedule@10.0.0.22").cluster, m1="", n1="", n2=USABLE)
    assert "gpu" in {toleration["key"] for toleration in get_pod_template(addons)["spec"]["tolerations"]}
    assert BUDGET not in addons.others


def test_without_any_resolver_coredns_runs_anywhere_and_does_not_forward():
    addons = plan_addons(m1=EMPTY, n1=EMPTY, n2=EMPTY)
    assert not forwards_queries(addons)
    assert get_pod_template(addons) == get_pod_template(plan_addons(m1=USABLE, n1=USABLE, n2=USABLE))


@pytest.mark.parametrize("n1", [USABLE, EMPTY])
@pytest.mark.parametrize("others", [USABLE, EMPTY])
def test_an_unreachable_host_changes_nothing(n1, others):
    current = plan_addons(m1=others, n1=n1, n2=others)
    assert plan_addons(current=current, m1=others, n2=others) == current


def test_pods_that_started_without_a_resolver_are_replaced_once():
    before = plan_addons(m1=EMPTY, n1=EMPTY, n2=EMPTY)
    after = plan_addons(current=before, m1=USABLE, n1=USABLE, n2=USABLE)
    assert get_pod_template(after) != get_pod_template(before)
    assert plan_addons(current=after, m1=USABLE, n1=USABLE, n2=USABLE) == after


@pytest.mark.parametrize(
    ("options", "resolv_conf", "expected"),
    [
        ({"cluster": {"kubelet_overrides": {"resolvConf": "/etc/pods.conf"}}}, EMPTY, True),
        ({"cluster": {"kubelet_overrides": {"resolvConf": ""}}}, USABLE, False),
        ({"KUBELET_EXTRA_ARGS": "--resolv-conf /etc/pods.conf"}, EMPTY, True),
    ],
)
def test_the_users_resolver_file_overrides_the_hosts(options, resolv_conf, expected):
    facts = build_facts(m1=resolv_conf, n1=resolv_conf)
    assert plan_dns_upstream(build(**options).cluster, facts, None) == DnsUpstream(expected)
