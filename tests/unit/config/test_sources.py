import pytest

from bootstrap.config.load import Purpose


@pytest.mark.parametrize("before", [":", "set -a"])
@pytest.mark.parametrize(
    "text",
    [
        "{hosts}\nDNS_DOMAIN=unexported.example\nexport CERT_DIR=keys",
        'export U=me\r\nexport MASTERS=$U@m\r\nexport NODES="a \\\r\n b" # two\r\n',
        'export MASTERS=${MASTERS:-"m"}\nexport NODES="$NODES a"\nexport NODES="$NODES b"',
        'export MASTER=u@m\nexport MASTER_IP=${MASTER#*@}\nexport MASTERS="${MASTERS:-$MASTER}"\nNODES=',
        '{hosts}\nexport ENABLE_CLUSTER_UI="${KUBE_ENABLE_CLUSTER_UI:-false}"\nexport PATH=$PATH:/x',
        "{hosts}\nexport DNS_DOMAIN=a$LATER\nexport LATER=b",
    ],
)
def test_sourcing_first_changes_nothing(folder, text, before):
    plain = folder.load(text)
    assert folder.load(env=folder.sourced(text, before=before)) == plain


def test_appending_to_an_inherited_value_happens_once(folder):
    text, inherited = 'MASTERS=m\nexport NODES="$NODES b"', {"NODES": "a"}
    for env in (inherited, folder.sourced(text, inherited)):
        assert [node.address for node in folder.load(env=env, purpose=Purpose.INSPECT).settings.nodes] == ["a", "b"]


def test_what_needs_a_shell_comes_from_the_sourced_environment(folder):
    env = folder.sourced('own=$(echo m)\nexport MASTERS=$own\nexport NODES="$(echo a)"\nEXTRA_SANS=$NODES.example')
    settings = folder.load(env=env).settings
    assert (settings.masters[0].address, settings.extra_sans) == ("m", ("a.example",))


def test_another_spelling_is_not_stale(folder):
    env = {"NODES": "a b", "CERT_DIR": str(folder.path / "keys")}
    assert folder.load("MASTERS=m\nNODES=a,b\nCERT_DIR=./keys", env).cautions == ()


def test_an_override_reaches_what_is_built_from_it(folder):
    env = folder.sourced("export MASTER=a\nexport MASTERS=$MASTER\nNODES=")
    assert folder.load(env=env, overrides=["MASTER=b"]).settings.masters[0].address == "b"


def test_no_config_reads_the_environment_alone(folder):
    env = folder.sourced("hosts() { echo a b; }\nMASTERS=m\nNODES=$(hosts)", before="set -a")
    assert len(folder.load(env=env, no_config=True).settings.nodes) == 2


def test_a_name_that_nothing_sets_is_warned_of_and_a_passwords_is_not_shown(folder):
    text = '{hosts}\nNODES=$WORKERS\nSSH_PASSWORD="pa$word1"\nEXTRA_SANS="$EXTRA_SANS ${MORE:-}"'
    nodes, password = folder.load(text).cautions
    assert nodes.startswith("config.env:3: NODES holds $WORKERS")
    assert password.startswith("config.env:4: SSH_PASSWORD") and "word1" not in password
