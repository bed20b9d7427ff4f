import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bootstrap.config import envfile
from bootstrap.errors import KbsError

ENV = {"HOME": "/home/op", "SET": "me@host:22", "EMPTY": ""}


def kbs_gives(text):
    file = envfile.parse(text, Path("config.env"))
    return None if file.errors else file.source(ENV, from_shell={}, pinned={})


def bash_gives(text, names):
    script = 'eval "$1"; shift; for name; do printf "%s\\0" "${!name}"; done'
    result = subprocess.run(["bash", "--norc", "-c", script, "bash", text, *names], env=ENV, capture_output=True)
    assert not result.stderr
    return dict(zip(names, result.stdout.decode().split("\0")[:-1], strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "A=plain",
        "A=a#b # comment with ' and \" and = in it",
        "A=#not-a-comment",
        "A= # comment",
        "  export\tA='$SET \\n'",
        "A='ends with \\'\nB='b'",
        'A="\\n \\$ \\" \\\\ \\\'"',
        'A="one\n# two\nB=three"',
        'A="one \\\n two"\nB=a\\\nb',
        "A=a\\ b'c'\"d\"",
        "A=$SET.$UNSET-${SET}x",
        'A=${UNSET:-"b"}\nB="${UNSET:-"b c"}"\nC=${UNSET:-b c}',
        "A=${UNSET:-'b $c'}\nB=\"${UNSET:-'b'}\"",
        "A=${EMPTY:-x}\nB=${EMPTY-x}\nC=${UNSET-x}\nD=${UNSET:-${EMPTY:-$SET}}",
        "A=${SET:-$(never run)}",
        "A=${SET#*@}\nB=${SET%%:*}\nC=${SET##*e}\nD=${SET%@*}",
        'A=1\nA="$A 2"\nA+=" 3"',
        "A=~/x:~\nB='~'\nC=x~\nD=${UNSET:-~/y}",
        'A=5$\nB="$ $"',
        "set -euo pipefail\nset -a\nA=1; B=2;\nexport A B\nset +a",
        "A=é",
    ],
)
def test_reads_as_bash_does(text):
    values = kbs_gives(text)
    assert values
    assert values == bash_gives(text, values)


@pytest.mark.parametrize(
    "value",
    [
        "$(cat nodes)",
        '"$(echo ")" | (cat))"',
        "`id`",
        "$((1 + 2))",
        "${SET/a/b}",
        "$'a\\n'",
        "$RANDOM",
        "$1",
        "~root/x",
    ],
)
def test_leaves_to_a_shell(value):
    assert kbs_gives(f"A={value}\nB=x$A\nC=1") == {"A": None, "B": None, "C": "1"}


_TEXT = st.sampled_from([*"abA1 \t\n#=:/~@*-{}%,;()'\"\\$`é", "\\\n", "$A", "$SET", "${B}", "$EMPTY", "${SET#*@}"])
_FORMS = st.sampled_from(['"%s"', '"%s"', "'%s'", "${UNSET:-%s}", '"${EMPTY:-%s}"', "${A:-%s}", "${EMPTY-%s}"])
_WORDS = st.recursive(
    _TEXT,
    lambda inner: st.lists(inner, max_size=4).map("".join) | st.builds(str.__mod__, _FORMS, inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.sampled_from(["", "export "]), _WORDS, _WORDS)
def test_a_value_is_bashs_or_refused(export, first, second):
    # A space after `=` is accepted on purpose, unlike in bash. Only what kbs reads in full ever reaches bash.
    text = f"{export}A={first.lstrip()}\n{export}B={second.lstrip()}\n"
    try:
        values = kbs_gives(text)
    except KbsError:
        return
    if values and None not in values.values():
        assert values == bash_gives(text, values)


@pytest.mark.parametrize(
    "content",
    [b"\xef\xbb\xbfexport A=1\r\nB='x\r\ny'\r\n", b"A = 1\n\nexport  B =\t'x\ny'", b"# caf\xe9\nA=1\nB='x\ny'"],
)
def test_forgives_editors(tmp_path, content):
    (tmp_path / "config.env").write_bytes(content)
    assert envfile.read(tmp_path / "config.env").source({}, from_shell={}, pinned={}) == {"A": "1", "B": "x\ny"}


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("NODES=a b", "NODES: the value is not one word"),
        ("NODES=(a b)", "NODES: the value is a bash array"),
        ("export NODES+=(\n  a\n  b\n)", "NODES: the value is a bash array"),
        ("declare -a NODES=(a b)", "NODES: the value is a bash array"),
        ("NODES[0]=a", "NODES: the value is a bash array"),
        ("export NODES=10.0.0.{1..3}", "not one word"),
        ("A= B=1", "not one word"),
        ('NODES="a b', 'closing " is missing'),
        ("NODES='a b", "closing ' is missing"),
        ("NODES=${A:-b", "closing } is missing"),
        ("NODES=$(cat", "closing ) is missing"),
        ("A=${NODES:=b}", "does not read"),
        ("A=${HOME:-$${B}}", "does not read"),
        ("NODES: a", "not an assignment"),
        ("if true; then\nNODES=a b\nfi", "--no-config"),
        pytest.param("A=" + "${A:-" * 2000, "nested", id="deep"),
        pytest.param("A=x;" + "A=$A$A;" * 40, "grows too large", id="doubling"),
    ],
)
def test_an_error_names_its_line(folder, line, complaint):
    (error,) = folder.errors("{hosts}\n\n# comment\n" + line + "\n")
    assert error.startswith("config.env:5: ")
    assert complaint in error


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("#" * 1_000_001, "1,000,000 characters"), ("A=1\n" * 10_001, "10,000 assignments"), ("A\0=\0", "not UTF-8")],
    ids=["size", "assignments", "utf-16"],
)
def test_refuses_what_is_no_config(folder, text, complaint):
    assert complaint in folder.errors(text)[0]
