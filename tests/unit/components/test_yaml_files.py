import pytest

from bootstrap.components.yaml_files import LARGEST_FILE, dump_yaml, load_yaml, read_mapping
from bootstrap.errors import KbsError

# What `kubectl patch --local --output=json` of Kubernetes 1.34 makes of each.
SCALARS = {
    "y": True,
    "N": False,
    "yes": True,
    "off": False,
    "null": None,
    "017": 15,
    "0o17": 15,
    "09": 9,
    "0x1F": 31,
    "0X1f": 31,
    "0b11": 3,
    "1_000": 1000,
    "1e3": 1000,
    "1.5e3": 1500,
    "+1e-3": 0.001,
    "-.5": -0.5,
    "1.": 1,
    "1_0.5": 10.5,
    **{text: text for text in ("12:30", "2024-01-01", "=", "1e999", "0x_", "1.2.3", "100Mi")},
}


@pytest.mark.parametrize(("text", "value"), SCALARS.items())
def test_reads_as_kubernetes_does(text, value):
    found = load_yaml(f"plain: {text}\nquoted: '{text}'")
    assert found == {"plain": value, "quoted": text}
    assert isinstance(found["plain"], bool) == isinstance(value, bool)


def test_a_whole_number_stays_whole_however_it_is_written():
    assert dump_yaml(load_yaml("maxPods: 2e2")) == "maxPods: 200\n"


def test_what_is_written_is_read_back():
    document = {"texts": list(SCALARS), "values": [*SCALARS.values(), 1e-9, 1e30]}
    assert load_yaml(dump_yaml(document)) == document


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_forgives_editors(tmp_path, encoding):
    (path := tmp_path / "a.yaml").write_text("---\r\na: é\r\n---\r\n", encoding)
    assert read_mapping(path, "SETTING") == {"a": "é"}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"a: 1\nb: hunter2: c\n", "a.yaml:2: is not valid YAML"),
        (b"a: !!python/name:os.system hunter2", "is not valid YAML"),
        (b"a: !!bool hunter2", "is not plain YAML"),
        (b"a: caf\xe9", "is not plain YAML"),
        (b"a: &a [*a]", "is not plain YAML"),
        (b"a:\n\tb: hunter2", "a tab"),
        (b"a: 1\nb:\xc2\xa0hunter2\nc: 1", "a non-breaking space"),
        (b"```yaml\na: hunter2\n```", "Markdown"),
        (b"", "is empty"),
        (b"a:\n  b: {c: hunter2}\n  'b': {d: 1}", "a.yaml:3: .* duplicate key b, with another value on line 2"),
        (b"a: &a [*a]\na: *a", "is not plain YAML"),
        (b"- a", "must hold one YAML mapping"),
        (b"a: 1\n---\nb: 2", "must hold one YAML mapping"),
    ],
)
def test_a_bad_file_is_named_but_not_quoted(tmp_path, content, complaint):
    (path := tmp_path / "a.yaml").write_bytes(content)
    with pytest.raises(KbsError, match=complaint) as caught:
        read_mapping(path, "SETTING")
    assert "hunter2" not in str(caught.value)


def test_size_limit(tmp_path):
    with (path := tmp_path / "a.yaml").open("wb") as file:
        file.truncate(LARGEST_FILE + 1)
    with pytest.raises(KbsError, match="larger than the limit"):
        read_mapping(path, "SETTING")


def test_repeated_values_and_merged_keys_are_not_duplicates():
    text = "a: &a {x: 1, z: 1}\nb: &b {<<: *a, x: 2}\nc: {<<: *b, z: [3], z: [3]}"
    assert load_yaml(text) == {"a": {"x": 1, "z": 1}, "b": {"x": 2, "z": 1}, "c": {"x": 2, "z": [3]}}
