import pytest

from tests.unit.remote.ssh_server import SshServer


@pytest.fixture
def server(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    # A socket's path has at most 107 bytes.
    server = SshServer(tmp_path, tmp_path_factory.mktemp("ssh") / "socket")
    yield server
    server.close()
