import pytest
import yaml

from bootstrap.cluster.record import Plugins
from bootstrap.components.admission import parse_plugins, resolve, still_on
from bootstrap.errors import KbsError
from tests.unit.builder import PLUGINS, settings

HEAD = "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\n"


def resolved(on, off="", **names):
    return resolve(settings(ADMISSION_CONTROL=on, DISABLE_ADMISSION_CONTROL=off, **names), PLUGINS, "1.34.3")


def refusals(*args, **names):
    with pytest.raises(KbsError) as caught:
        resolved(*args, **names)
    return [str(error) for error in caught.value.causes()]


def test_reads_the_help_of_kube_apiserver():
    text = (
        "  --disable-admission-plugins strings   admission plugins that should be disabled although they are in the"
        " default enabled plugins list (Other). Comma-delimited list of admission plugins: Other.\n"
        "  --enable-admission-plugins strings    admission plugins that should be enabled in addition to default"
        " enabled ones (Priority, LimitRanger). Comma-delimited list of admission plugins: AlwaysDeny, LimitRanger,"
        " Priority. The order of plugins in this flag does not matter.\n"
    )
    assert parse_plugins(text) == Plugins(("AlwaysDeny", "LimitRanger", "Priority"), ("Priority", "LimitRanger"))
    with pytest.raises(KbsError, match="lists no admission plugins"):
        parse_plugins(text.splitlines()[0])


@pytest.mark.parametrize(
    ("on", "off", "enabled", "disabled"),
    [
        ("Initializers,PVCProtection", "", "NodeRestriction StorageObjectInUseProtection", ""),
        ("priority, ALWAYSPULLIMAGES Priority", "", "AlwaysPullImages NodeRestriction Priority", ""),
        ("Priority,LimitRanger", "limitranger", "NodeRestriction Priority", "LimitRanger"),
        ("Priority", "NodeRestriction PVCProtection", "Priority", "NodeRestriction StorageObjectInUseProtection"),
    ],
)
def test_lists(on, off, enabled, disabled):
    found = resolved(on, off)
    assert (" ".join(found.enabled), " ".join(found.disabled)) == (enabled, disabled)


def test_every_wrong_name_is_reported_with_its_fix():
    expected = [
        ("DISABLE_ADMISSION_CONTROL", "choose from AlwaysPullImages, "),
        ("ADMISSION_CONTROL", "did you mean AlwaysPullImages?"),
        ("ADMISSION_CONTROL", "use PodSecurity in its place"),
        ("ADMISSION_CONTROL", "give it an entry in ADMISSION_CONFIG_FILE"),
    ]
    errors = refusals("AlwaysPullImage,podsecuritypolicy,EventRateLimit", "Xyz")
    for error, (where, fix) in zip(errors, expected, strict=True):
        assert error.startswith(f"{where}: ")
        assert fix in error


def test_a_default_plugin_stays_on_until_it_is_disabled():
    before = ("AlwaysPullImages", "LimitRanger", "Priority", "ResourceQuota")
    assert still_on(before, resolved("Priority", "ResourceQuota"), PLUGINS) == ["LimitRanger"]


def test_a_plugins_own_file_is_taken_in(tmp_path):
    (tmp_path / "limits.yaml").write_text("limits: [{type: Server, qps: 50}]")
    (path := tmp_path / "admission.yaml").write_text(HEAD + "plugins: [{name: eventratelimit, path: limits.yaml}]")
    document = yaml.safe_load(resolved("EventRateLimit", ADMISSION_CONFIG_FILE=path).configuration)
    limits = {"limits": [{"type": "Server", "qps": 50}]}
    assert document["plugins"] == [{"name": "EventRateLimit", "configuration": limits}]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("kind: PodSecurityConfiguration\ndefaults: {}", "is not an AdmissionConfiguration"),
        (HEAD + "plugins: [PodSecurity]", "is not an AdmissionConfiguration"),
        (HEAD + "plugins: [{name: PodSecurty, configuration: {a: 1}}]", "did you mean PodSecurity?"),
        (HEAD + "plugins: [{name: PodSecurity, path: absent.yaml}]", "absent.yaml: cannot be read"),
        (HEAD + "plugins: [{name: EventRateLimit}]", "EventRateLimit has neither a configuration nor a path"),
        (HEAD + "plugins: [{name: PodSecurity, config: {a: 1}}]", "PodSecurity has neither a configuration nor a path"),
        (HEAD + "plugins: [{name: Priority, configuration: &c {a: 1}}, {name: priority, configuration: *c}]", "twice"),
    ],
)
def test_a_bad_configuration_file(tmp_path, text, complaint):
    (path := tmp_path / "admission.yaml").write_text(text)
    (error,) = refusals("Priority", ADMISSION_CONFIG_FILE=path)
    assert complaint in error


def test_a_plugin_indented_to_the_top_level_of_the_file_is_an_error(tmp_path):
    (path := tmp_path / "admission.yaml").write_text("kind: AdmissionConfiguration\nplugins: []\nname: PodSecurity")
    with pytest.raises(KbsError, match="unknown key name"):
        resolve(settings(ADMISSION_CONFIG_FILE=path), PLUGINS, "1.34.3")
