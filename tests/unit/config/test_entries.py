import pytest

from bootstrap.config.load import Purpose, as_env
from bootstrap.config.schema import BY_NAME


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{hosts}",
        "MASTER=u@m:2222\nNODES=\nENABLE_CLUSTER_UI=No\nMASTER_ADVERTISE_ADDRESS=m\nCERT_DIR='my keys'",
        '{hosts}\nETCD_EXTRA_ARGS="--a=\'\\$b \\`c\\` \\"d\\"\'\n--e"',
    ],
)
def test_exported_settings_load_again(folder, text):
    config = folder.load(text, purpose=Purpose.SHOW)
    env = folder.sourced(as_env(config.entries))
    assert all(env[entry.name] == entry.value for entry in config.entries if not BY_NAME[entry.name].secret)
    for options in ({}, {"env": env}, {"env": env, "no_config": True}):
        again = folder.load(purpose=Purpose.SHOW, **options)
        assert (again.settings, again.cautions) == (config.settings, ())
    beside_the_original = folder.load(text, env, purpose=Purpose.SHOW)
    assert (beside_the_original.settings, beside_the_original.cautions) == (config.settings, ())


def test_exporting_neither_confirms_nor_doubts_default_hosts(folder):
    exported = as_env(folder.load("MASTERS=172.10.0.11", purpose=Purpose.SHOW).entries)
    (error,) = folder.errors(exported, folder.sourced(exported))
    assert "NODES: kbs does not connect to 172.10.0.12, 172.10.0.13" in error


def test_derived_values_keep_following_after_an_edit(folder):
    exported = as_env(folder.load("{hosts}").entries)
    edited = exported.replace("NODES=centos@10.0.0.12", "NODES=a,b").replace("192.168.3.0/24", "10.96.0.0/16")
    assert str(folder.load(edited).settings.dns_server_ip) == "10.96.0.100"


def test_a_setting_with_two_names_is_edited_in_one_place(folder):
    exported = as_env(folder.load("{hosts}").entries)
    edited = exported.replace("FLANNEL_NET=172.16.0.0/16", "FLANNEL_NET=10.200.0.0/16")
    assert str(folder.load(edited).settings.pod_range) == "10.200.0.0/16"
