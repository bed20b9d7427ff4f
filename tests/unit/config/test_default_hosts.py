import pytest

from bootstrap.config.load import Purpose


@pytest.mark.parametrize("purpose", [Purpose.INSPECT, Purpose.CHANGE])
@pytest.mark.parametrize(
    "text",
    [
        "",
        "MASTERS=10.0.0.1",
        "NODES=",
        "MASTER=centos@172.10.0.11",
        "NODES=\nMASTER=${MASTER:-centos@172.10.0.11}\nMASTERS=$MASTER\nMASTER_IP=172.10.0.11",
        'MASTERS=m\nNODES="${NODES:-"a root@172.10.0.99:22"}"',
        "MASTERS=m\nNODES=${UNSET-172.10.0.12}",
        "# NODES=172.10.0.12\nMASTERS=m",
        "{hosts}\nMASTER_ADVERTISE_ADDRESS=${MASTER_ADVERTISE_ADDRESS:-172.10.0.11}",
    ],
)
def test_refuses_default_hosts_sourced_or_not(folder, text, purpose):
    env = folder.sourced(text, before="set -a")
    for options in ({}, {"env": env}, {"env": env, "no_config": True}):
        assert all("public addresses" in error for error in folder.errors(purpose=purpose, **options))
    assert folder.load(purpose=Purpose.SHOW).settings.masters


def test_an_override_is_not_the_file(folder):
    assert "public addresses" in folder.errors("{hosts}", overrides=["NODES=172.10.0.12"])[0]


@pytest.mark.parametrize(
    "text",
    [
        "MASTERS=centos@172.10.0.11\nNODES=172.10.0.12",
        'NET=172.10.0\nMASTER=$NET.11\nMASTERS="${MASTERS:-$MASTER}"\nNODES=$NET.12',
    ],
)
def test_accepts_them_named_outright(folder, text):
    assert [host.address for host in folder.load(text).settings.hosts] == ["172.10.0.11", "172.10.0.12"]


def test_an_empty_file_is_named(folder):
    assert all("config.env is empty" in error for error in folder.errors(""))
