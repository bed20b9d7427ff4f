import subprocess

import pytest

from bootstrap.components.host_setup import LOCALHOST_ENTRY, build_localhost_script, get_localhost_entries
from tests.unit.builder import blank, build


def run_script(path, action):
    return subprocess.run(["bash", "-c", build_localhost_script(str(path)), "kbs", action], check=False).returncode


@pytest.mark.parametrize(
    ("text", "is_defined"),
    [
        ("127.0.0.1\tlocalhost\n", True),
        (" 127.0.1.1 a localhost b # comment", True),
        ("", False),
        ("::1 localhost\n10.0.0.1 a\n", False),
        ("127.0.0.1 localhost.localdomain # localhost\n#127.0.0.1 localhost\n", False),
        ("10.0.0.1 no-newline", False),
    ],
)
def test_localhost_is_added_once_where_missing_and_removed_again(tmp_path, text, is_defined):
    (path := tmp_path / "hosts").write_text(text)
    assert bool(get_localhost_entries(blank("m1", files={"/etc/hosts": text}))) == is_defined
    assert run_script(path, "check") == (0 if is_defined else 1)
    assert [run_script(path, action) for action in ("add", "add", "check")] == [0, 0, 0]
    assert path.read_text().splitlines() == text.splitlines() + ([] if is_defined else [LOCALHOST_ENTRY])
    with path.open("a") as file:
        file.write("\n10.0.0.2 later\n")
    assert run_script(path, "remove") == 0
    assert path.read_text().split() == [*text.split(), "10.0.0.2", "later"]


def test_the_added_entry_does_not_change_the_unit():
    def render(text):
        return build(facts={"files": {"/etc/hosts": text}}).text("m1", "kbs-host.sh")

    assert render("") == render(f"{LOCALHOST_ENTRY}\n") != render("127.0.0.1 localhost\n")
