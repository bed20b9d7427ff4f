import subprocess
import sys
from datetime import timedelta
from ipaddress import IPv4Address
from pathlib import Path

import pytest

from bootstrap.config import resolve, values
from bootstrap.config.load import Purpose, as_env, load
from bootstrap.config.schema import BY_NAME, SCHEMA
from bootstrap.config.setting import Setting
from bootstrap.errors import KbsError


def shown(config):
    return {entry.name: entry.value for entry in config.entries}


def test_defaults_are_kube_ups(folder):
    assert {name: value for name, value in shown(folder.load(purpose=Purpose.SHOW)).items() if value} == {
        "MASTER": "centos@172.10.0.11",
        "MASTER_IP": "172.10.0.11",
        "MASTERS": "centos@172.10.0.11",
        "NUM_MASTERS": "1",
        "MASTER_ADVERTISE_ADDRESS": "172.10.0.11",
        "MASTER_ADVERTISE_IP": "172.10.0.11",
        "NODES": "centos@172.10.0.12 centos@172.10.0.13",
        "NUM_NODES": "2",
        "ETCD_SERVERS": "https://172.10.0.11:2379",
        "ETCD_INITIAL_CLUSTER": "infra0=https://172.10.0.11:2380",
        "CERT_DIR": str(folder.path / "certs"),
        "SERVICE_CLUSTER_IP_RANGE": "192.168.3.0/24",
        "KUBE_ENABLE_CLUSTER_DNS": "true",
        "ENABLE_CLUSTER_DNS": "true",
        "DNS_SERVER_IP": "192.168.3.100",
        "DNS_DOMAIN": "cluster.local",
        "KUBE_ENABLE_CLUSTER_UI": "true",
        "ENABLE_CLUSTER_UI": "true",
        "FLANNEL_NET": "172.16.0.0/16",
        "CLUSTER_IP_RANGE": "172.16.0.0/16",
        "CERT_LIFETIME": "365d",
        "ADMISSION_CONTROL": "Initializers,NamespaceLifecycle,LimitRanger,ServiceAccount,"
        "PersistentVolumeClaimResize,DefaultTolerationSeconds,Priority,PVCProtection,ResourceQuota",
        "PROCESS_CHECK_TIMEOUT": "180",
        "NETWORK_PLUGIN": "flannel",
        "DOWNLOAD_SOURCE": "upstream",
        "NODE_BATCH_SIZE": "10",
        "SSH_KEPT_CONNECTIONS": "200",
        "FLANNEL_PORT": "8472",
        "CONTAINER_SELINUX": "true",
    }


def test_derives_and_says_where_from(folder):
    text = 'MASTERS="u@m1:2222 10.0.0.2"\nNODES=\nETCD_SERVERS=old\nMASTER_IP=$(x)'
    config = folder.load(text, {"DNS_DOMAIN": "a.b"}, ["NODE_BATCH_SIZE=2"])
    assert {(entry.name, entry.value, entry.origin) for entry in config.entries} >= {
        ("NODES", "", "config.env:2"),
        ("NUM_NODES", "0", "derived"),
        ("MASTER_ADVERTISE_ADDRESS", "m1", "derived"),
        ("MASTER_ADVERTISE_IP", "", "derived"),
        ("ETCD_INITIAL_CLUSTER", "infra0=https://m1:2380,infra1=https://10.0.0.2:2380", "derived"),
        ("ETCD_SERVERS", "https://m1:2379,https://10.0.0.2:2379", "derived"),
        ("DNS_DOMAIN", "a.b", "environment"),
        ("NODE_BATCH_SIZE", "2", "--set"),
        ("FLANNEL_NET", "172.16.0.0/16", "default"),
    }
    assert (config.settings.advertise_address, config.settings.advertise_ip) == (None, None)
    recomputed, even, inherited = config.cautions
    assert "ETCD_SERVERS is always recomputed" in recomputed
    assert "2 masters" in even
    assert inherited.endswith("not in config.env: DNS_DOMAIN")


@pytest.mark.parametrize(
    ("line", "attribute", "value"),
    [
        ("SERVICE_CLUSTER_IP_RANGE=10.96.0.0/12", "dns_server_ip", IPv4Address("10.96.0.100")),
        ("SERVICE_CLUSTER_IP_RANGE=10.96.0.64/26", "dns_server_ip", IPv4Address("10.96.0.74")),
        ("SERVICE_CLUSTER_IP_RANGE=10.96.0.0/29", "dns_server_ip", IPv4Address("10.96.0.2")),
        ("KUBE_ENABLE_CLUSTER_UI=False", "enable_ui", False),
        ("ENABLE_CLUSTER_DNS=NO", "enable_dns", False),
        ("CERT_LIFETIME=12H", "cert_lifetime", timedelta(hours=12)),
        ("CONTAINER_SELINUX=off", "container_selinux", False),
        ("FLANNEL_PORT=4789", "flannel_port", 4789),
        ("PROCESS_CHECK_TIMEOUT=", "timeout", 180),
        ("NETWORK_PLUGIN=Routes", "network_plugin", "routes"),
        ("K8S_VERSION=v1.34", "k8s_version", "1.34"),
        ("CNI_VERSION=v1.8.0", "cni_version", "1.8.0"),
        ("DNS_DOMAIN=K8s.Example.", "dns_domain", "k8s.example"),
        ('ADMISSION_CONTROL="limitranger, Priority"', "admission_control", ("limitranger", "Priority")),
        ('EXTRA_SANS="*.a.example,10.0.0.9"', "extra_sans", ("*.a.example", "10.0.0.9")),
        ("UI_IMAGE=localhost:5000/a/b:v1", "ui_image", "localhost:5000/a/b:v1"),
        ('CERT_DIR="~/keys/"', "cert_dir", Path("/home/op/keys")),
        ("MASTER_ADVERTISE_ADDRESS=10.0.0.9", "advertise_ip", None),
        ("MASTER_ADVERTISE_IP=10.0.0.9", "advertise_ip", IPv4Address("10.0.0.9")),
    ],
)
def test_values(folder, line, attribute, value):
    assert getattr(folder.load("{hosts}\n" + line).settings, attribute) == value


def test_extra_args_get_one_spelling(folder):
    args = folder.load("{hosts}\nKUBELET_EXTRA_ARGS=\"-v 2 --a\n--b 'x y' --c -999 -v4 --d=\"").settings.extra_args
    assert args["kubelet"] == ("--v=2", "--a", "--b=x y", "--c=-999", "--v=4", "--d=")
    assert len(args) == 8


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("MASTERS=,", "needs a master"),
        ("NODES=root@10.0.0.11", "same user"),
        ("NUM_NODES=2", "the length of NODES is 1"),
        ("SERVICE_CLUSTER_IP_RANGE=172.16.5.0/24", "overlaps FLANNEL_NET"),
        ("SERVICE_CLUSTER_IP_RANGE=11.0.0.0/8", "/12 to a /29"),
        ("SERVICE_CLUSTER_IP_RANGE=10.96.0.1/16", "write 10.96.0.0/16"),
        ("SERVICE_CLUSTER_IP_RANGE=10.96.0.0", "not an address range"),
        ("SERVICE_CLUSTER_IP_RANGE=fd00::/108", "IPv6"),
        ("FLANNEL_NET=127.0.0.0/16", "cannot be routed"),
        ("FLANNEL_NET=10.9.0.0/24", "use a /23"),
        ("FLANNEL_NET=10.9.0.0/25", "smaller than"),
        ("DNS_SERVER_IP=192.168.4.10", "outside"),
        ("DNS_SERVER_IP=192.168.3.0", "network address"),
        ("DNS_SERVER_IP=192.168.3.1", "API Service"),
        ("DNS_SERVER_IP=192.168.3.255", "broadcast"),
        ("DNS_DOMAIN=a_b", "not a DNS domain"),
        ("DNS_DOMAIN=caf\udce9", "not UTF-8"),
        ("KUBE_ENABLE_CLUSTER_UI=ture", "neither true nor false"),
        ("KUBE_ENABLE_CLUSTER_UI=true\nENABLE_CLUSTER_UI=false", "second name"),
        ("PROCESS_CHECK_TIMEOUT=3m", "whole number"),
        ("ETCD_VERSION=3.5", "full version"),
        ("K8S_SHA256=abc", "K8S_SHA256: is not a sha256"),
        ("K8S_DOWNLOAD_URL=mirror/k8s.tgz", "K8S_DOWNLOAD_URL: is not an http"),
        ("K8S_DOWNLOAD_URL='http://127.0.0.1/{{os}}'", "K8S_DOWNLOAD_URL: has {os}"),
        ("ETCD_EXTRA_ARGS='--a=1 b'", "neither an option"),
        ('ETCD_EXTRA_ARGS="--a=\'b"', "no closing quotation"),
        ("PAUSE_IMAGE=https://a/b", "image's name"),
        ("EXTRA_SANS=a.*.b", "not an address or a host name"),
        ("BINARIES_DIR=absent", "No such file"),
        ("CERT_DIR=config.env", "not a folder"),
        ("DOWNLOAD_SOURCE=upstraem", "or write upstream"),
        ("NODE=10.0.0.5", "did you mean NODES?"),
        ("dns_domain=a", "did you mean DNS_DOMAIN?"),
        ("NODES=$(cat nodes)", "set -a; source "),
        ("CERT_LIFETIME=12M", "months or minutes"),
        ("CERT_LIFETIME=365", "365d (days)"),
        ("CERT_LIFETIME=6mo", "365d (days)"),
        ("K8S_VERSION=1.034", "not a Kubernetes version"),
        ("NODE_LABELS='tier=web tier=db'", "both 'web' and 'db'"),
        ("FLANNEL_NET=172.16.0.0/16,fd00:10::/56", "IPv6 and dual stack are not supported"),
        ("SERVICE_CLUSTER_IP_RANGE='10.96.0.0/16 fd00::/108'", "IPv6 and dual stack are not supported"),
        ("NON_MASQUERADE_CIDR=10.0.0.0/8,::/0", "IPv6 and dual stack are not supported"),
        ("PORTAL_NET=10.96.0.0/16", "rename it to SERVICE_CLUSTER_IP_RANGE"),
        ("KUBE_VERSION=1.34", "rename it to K8S_VERSION"),
    ],
)
def test_errors_name_line_setting_and_fix(folder, line, complaint):
    (error,) = folder.errors("{hosts}\n" + line)
    assert error.startswith(f"config.env:3: {line.partition('=')[0]}")
    assert complaint in error


def test_reports_every_error_at_once(folder):
    text = 'MASTERS=192.168.3.7\nNODES="a a 1.2.3"\nDNS_DOMAIN=a b\nFLANEL_NET=x\nDOCKER_OPTS="--x --y"'
    errors = folder.errors(text, overrides=["TIMEOUT", "NOSUCH=1"])
    assert len(errors) == 9
    assert "192.168.3.0/24 overlaps 192.168.3.7 of MASTERS" in errors[-1]


def test_names_of_ones_own(folder):
    config = folder.load("NODE1=a\nMASTERS=m\nNODES=$NODE1\nCOLOUR=red")
    assert config.cautions == ("config.env:4: COLOUR is not a kbs setting",)


def test_paths_start_from_the_config_file_and_need_to_exist_only_for_a_change(folder):
    (folder.path / "site").mkdir()
    (folder.path / "site/a.env").write_text("MASTERS=m\nNODES=\nBINARIES_DIR=../bin\nDOWNLOAD_SOURCE=mirror.toml")
    settings = load(Path("site/a.env"), {}, [], Purpose.INSPECT).settings
    assert (settings.binaries_dir, settings.cert_dir) == (folder.path / "bin", folder.path / "site/certs")
    assert settings.download_source == str(folder.path / "site/mirror.toml")


def test_only_a_named_file_must_exist(folder):
    assert folder.load(env={"MASTER": "m", "NODES": ""}).settings.masters[0].address == "m"
    with pytest.raises(KbsError, match="No such file"):
        load(Path("config.env"), {}, [], Purpose.SHOW)


def test_checksums_are_taken_as_release_pages_give_them(folder):
    config = folder.load(f"{{hosts}}\nRUNC_SHA256='{'0' * 64}, sha256:{'A' * 64}'")
    assert config.settings.download_checksums["runc"] == ("0" * 64, "a" * 64)


def test_a_faulty_url_is_not_quoted(folder):
    (error,) = folder.errors("{hosts}\nETCD_DOWNLOAD_URL=ftp://me:hunter2@mirror/etcd?token=hunter2")
    assert "is not an http" in str(error) and "hunter2" not in str(error)


def test_a_secret_is_never_shown(folder, monkeypatch):
    pin = Setting("PIN", "", values.number(0, 9999), "Four digits.", secret=True, optional=True)
    monkeypatch.setattr(resolve, "SCHEMA", (*SCHEMA, pin))
    monkeypatch.setitem(BY_NAME, "PIN", pin)
    config = folder.load("{hosts}\nPIN=7391")
    errors = folder.errors(env={"PIN": "7391x"}) + folder.errors("{hosts}\nPIN=7391x") + folder.errors("PIN=7391 7391")
    assert shown(config)["PIN"] == "(hidden)"
    assert "export PIN" not in as_env(config.entries)
    assert "7391" not in f"{config} {errors}"


def test_imports_no_heavy_library():
    script = "import sys, bootstrap.config.load; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"paramiko", "fabric", "cryptography", "jinja2", "pydantic"} & set(modules)


def test_a_lifetime_of_minutes_is_spelled_out(folder):
    (warning,) = folder.load("{hosts}\nCERT_LIFETIME=12m").cautions
    assert "12 minutes" in warning


def test_settings_tell_their_file_texts_and_overrides(folder):
    text = "{hosts}\nSITE=${SITE:-a}\nDNS_DOMAIN=$SITE.lan\nENABLE_CLUSTER_UI=No"
    settings = folder.load(text, {"SITE": "b", "NODE_BATCH_SIZE": "3"}, ["FLANNEL_PORT=04789"]).settings
    assert settings.config_file == folder.path / "config.env"
    assert (settings.texts["KUBE_ENABLE_CLUSTER_UI"], settings.texts["FLANNEL_PORT"]) == ("false", "4789")
    assert settings.overridden == {"DNS_DOMAIN", "NODE_BATCH_SIZE", "FLANNEL_PORT"}
    assert folder.load(purpose=Purpose.SHOW, no_config=True).settings.config_file is None
