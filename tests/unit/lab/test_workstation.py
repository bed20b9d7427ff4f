from pathlib import Path

import pytest

from bootstrap.lab.workstation import Workstation


def test_the_environment_leads_into_the_lab_and_nowhere_else() -> None:
    inherited = {"PATH": "/bin", "LANG": "C", "https_proxy": "x", "ALL_PROXY": "x", "XDG_CACHE_HOME": "/mine"}
    environment = Workstation(Path("/lab")).environment(inherited | {"KUBECONFIG": "/mine", "HOME": "/mine"})
    assert environment.pop("PATH").startswith("/lab/bin:/bin:")
    assert environment == {
        "LANG": "C",
        "HOME": "/lab/home",
        "SSH_AUTH_SOCK": "/lab/agent",
        "KUBECONFIG": "/lab/certs/admin.kubeconfig",
        "KBS_CONFIG": "/lab/config.env",
    }


@pytest.mark.parametrize(
    ("hosts", "is_sourced"),
    [
        ({"MASTERS": "admin@192.0.2.1", "NODES": "admin@192.0.2.2"}, True),
        ({"MASTER": "master.example"}, True),
        ({"NODES": "10.77.0.12,192.0.2.2"}, True),
        ({"MASTERS": "10.77.0.11", "NODES": ""}, True),
        ({"NODES": "centos@10.77.0.12"}, False),
        ({}, False),
    ],
)
def test_a_sourced_config_is_dropped_and_an_override_is_kept(hosts: dict[str, str], is_sourced: bool) -> None:
    settings = hosts | {"CERT_DIR": "/production/certs", "SUDO_PASSWORD": "secret", "MINIONS": "a"}
    environment = Workstation(Path("/lab")).environment(settings | {"LANG": "C"})
    assert {name: environment[name] for name in settings if name in environment} == ({} if is_sourced else settings)
    assert environment["LANG"] == "C"
