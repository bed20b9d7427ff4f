import pytest

from bootstrap.config.load import Purpose


@pytest.mark.parametrize("no_config", [True, False])
def test_a_sourced_old_name_is_an_error_whose_advice_works(folder, no_config):
    script = "export MASTERS=m MINIONS='a b'"
    env, advised_env = folder.sourced(script), folder.sourced(f'{script}\nexport NODES="$MINIONS"')
    (error,) = folder.errors("MASTERS=m", env, purpose=Purpose.SHOW, no_config=no_config)
    assert 'export NODES="$MINIONS"' in error
    assert folder.load(env=advised_env, purpose=Purpose.SHOW, no_config=no_config).settings.texts["NODES"] == "a b"


def test_an_old_name_in_the_file_is_an_error_unless_a_setting_uses_it(folder):
    (error,) = folder.errors("MASTERS=m\nMINIONS='a b'", purpose=Purpose.SHOW)
    assert error.startswith("config.env:2: MINIONS") and "rename it to NODES" in error
    assert folder.load("MASTERS=m\nMINIONS='a b'\nNODES=$MINIONS").cautions == ()


@pytest.mark.parametrize("name", ["MINIONS", "DNS_REPLICAS", "FLANEL_NET", "nodes"])
def test_a_variable_with_no_effect_is_reported(folder, name):
    (warning,) = folder.load(env={"MASTERS": "m", "NODES": "a", name: "2"}, no_config=True).cautions
    assert warning.startswith(f"environment: {name} ")


def test_other_programs_variables_are_not_reported(folder):
    env = {"KUBE_VERSION": "1.30", "NODE_VERSION": "26", "NODE": "/bin/node", "https_proxy": "http://localhost"}
    assert folder.load("{hosts}", env).cautions == ()
