import pytest

from bootstrap.components.kubelet_config import read_kubelet_overrides
from bootstrap.components.yaml_files import load_yaml
from bootstrap.errors import KbsError
from tests.unit import builder


@pytest.fixture
def read_overrides(tmp_path):
    def read(text, version="1.34.3", **names):
        (path := tmp_path / "kubelet.yaml").write_text(text)
        return read_kubelet_overrides(builder.settings(KUBELET_CONFIG_FILE=path, **names), version)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 253",
        'systemReserved: {cpu: "1", memory: 1.5Gi, pid: "1000", ephemeral-storage: 2G}\nkubeReserved: {cpu: 500m}',
        'evictionHard: {memory.available: 100Mi, nodefs.available: 7.5%, imagefs.inodesFree: "100"}',
        "evictionSoftGracePeriod: {memory.available: 1m30s}\nimageMaximumGCAge: 0s\nmemoryThrottlingFactor: 1",
        "clusterDNS: [169.254.20.10]\nclusterDomain: k8s.lan\nstaticPodPath: ''\nresolvConf: /etc/pods.conf",
        "authentication: {webhook: {cacheTTL: 1m}}\nlogging: {flushFrequency: 5000000000, verbosity: 2}",
        "featureGates: {AnyName: true}\nregisterWithTaints: [{key: a, effect: NoSchedule}]\nmemorySwap: null",
        "port: 10250\nhealthzBindAddress: 0.0.0.0\ncgroupDriver: systemd\nrotateCertificates: true",
    ],
)
def test_valid_fields_are_returned_unchanged(read_overrides, text):
    assert read_overrides(text) == load_yaml(text)


def test_the_generated_config_is_valid(read_overrides):
    assert read_overrides(builder.live().text("m1", "kubelet-config.yaml"))["cgroupDriver"] == "systemd"


@pytest.mark.parametrize(
    ("text", "key_path", "advice", "corrected"),
    [
        ("systemReservd: {memory: 1Gi}", "systemReservd", "systemReserved?", "systemReserved: {memory: 1Gi}"),
        ("MaxPods: 50", "MaxPods", "maxPods?", "maxPods: 50"),
        ("max-pods: 50", "max-pods", "maxPods?", "maxPods: 50"),
        ("kubeReserved: {memroy: 1Gi}", "kubeReserved.memroy", "memory?", "kubeReserved: {memory: 1Gi}"),
        ("registerWithTaints: [{efect: a}]", "[0].efect", "effect?", "registerWithTaints: [{effect: NoSchedule}]"),
        ("logging: {options: {json: {splitStrem: no}}}", "json.splitStrem", "splitStream?", "logging: {}"),
        ("systemReserved:\nmemory: 1Gi", "memory", "indentation", "systemReserved:\n  memory: 1Gi"),
        ('maxPods: "50"', "maxPods", "integer", "maxPods: 50"),
        ("maxPods: yes", "maxPods", "integer", "maxPods: 1"),
        ("maxPods: 254", "maxPods", "1 to 253", "maxPods: 253"),
        ("clusterDNS: 10.0.0.1", "clusterDNS", "a list", "clusterDNS: [10.0.0.1]"),
        ("reservedSystemCPUs: 0", "reservedSystemCPUs", "quotes", "reservedSystemCPUs: '0'"),
        ("systemReserved: {cpu: 1}", "systemReserved.cpu", "quotes", "systemReserved: {cpu: '1'}"),
        ("systemReserved: {cpu: 500M}", "systemReserved.cpu", "500m", "systemReserved: {cpu: 500m}"),
        ("systemReserved: {memory: 500m}", "systemReserved.memory", "500Mi", "systemReserved: {memory: 500Mi}"),
        ("evictionHard: {nodefs.available: '10'}", "nodefs", "percentage", "evictionHard: {nodefs.available: 10%}"),
        ("systemReserved:\n  memory:", "systemReserved.memory", "empty", "systemReserved:\n  memory: 1Gi"),
        ("containerLogMaxSize: 10MB", "containerLogMaxSize", "500Mi", "containerLogMaxSize: 10Mi"),
        ("imageMaximumGCAge: 7d", "imageMaximumGCAge", "168h", "imageMaximumGCAge: 168h"),
        ("shutdownGracePeriod: 30", "shutdownGracePeriod", "90s", "shutdownGracePeriod: 30s"),
        ("kind: KubeProxyConfiguration", "kind", "KubeletConfiguration", "kind: KubeletConfiguration"),
        ("apiVersion: v1", "apiVersion", "v1beta1", "{}"),
        ("healthzPort: 0", "healthzPort", "remove", "{}"),
        ("address: 127.0.0.1", "address", "remove", "{}"),
        ("authentication: null", "clientCAFile", "remove", "{}"),
        ("containerRuntimeEndpoint: unix:///run/crio/crio.sock", "containerRuntimeEndpoint", "remove", "{}"),
        ("tlsCurvePreferences: [29]", "tlsCurvePreferences", "1.36", "{}"),
        ("maxPods: 50\nmaxPods: 60", "maxPods", "line 1", "maxPods: 60"),
    ],
)
def test_an_error_names_the_key_and_its_correction(read_overrides, text, key_path, advice, corrected):
    with pytest.raises(KbsError) as caught:
        read_overrides(text)
    (error,) = caught.value.causes()
    assert "kubelet.yaml" in error.where and key_path in error.what and advice in str(error)
    assert read_overrides(corrected) == load_yaml(corrected)


def test_newer_versions_may_have_fields_that_kbs_does_not_know(read_overrides):
    assert read_overrides("tlsCurvePreferences: [29]", "1.36.0")
    assert read_overrides("futureField: 1\ndefaultPodSysctls: {a: b}", "1.37.0")
    with pytest.raises(KbsError, match="systemReservd"):
        read_overrides("systemReservd: {}", "1.37.0")


@pytest.mark.parametrize(
    "flags",
    [
        "--max-pods=300",
        "--max_pods 300",
        "--system-reserved=cpu=500m,memory=500m",
        "'--eviction-hard=memory.available<100m'",
        "--healthz-port=0",
    ],
)
def test_flags_are_validated_without_a_file(flags):
    with pytest.raises(KbsError) as caught:
        read_kubelet_overrides(builder.settings(KUBELET_EXTRA_ARGS=flags), "1.34.3")
    assert caught.value.where == "KUBELET_EXTRA_ARGS"


@pytest.mark.parametrize(
    "names", [{"NETWORK_PLUGIN": "none"}, {"KUBELET_EXTRA_ARGS": "--max-pods=200 --eviction-hard=nodefs.available<5%"}]
)
def test_max_pods_is_limited_only_where_it_would_exhaust_the_subnet(read_overrides, names):
    assert read_overrides("maxPods: 300", **names) == {"maxPods": 300}
