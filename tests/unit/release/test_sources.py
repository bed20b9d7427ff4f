import pytest

from bootstrap.errors import KbsError
from bootstrap.release.artifacts import artifacts_for
from bootstrap.release.catalog import ARCHITECTURES, BINARIES, COMPONENT_OF
from bootstrap.release.sources import DATA, load_source
from bootstrap.release.versions import defaults


def edited(tmp_path, old, new):
    (tmp_path / "source.toml").write_text((DATA / "upstream.toml").read_text().replace(old, new, 1))
    return str(tmp_path / "source.toml")


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_china_mirrors_the_same_files_under_the_same_pins(arch):
    upstream, china = (
        artifacts_for(COMPONENT_OF, defaults(None), arch, load_source(name), {}, {}) for name in ("upstream", "China")
    )
    assert [file.url for file in china] == [file.url.replace("//", "//files.m.daocloud.io/") for file in upstream]
    assert {file.name for file in china if not file.trusted} == {"flannel"}


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("minor", ["1.33", "1.34", "1.35", "1.36"])
def test_every_kubernetes_binary_has_a_pin(minor, arch):
    (archive,) = artifacts_for(BINARIES["kubernetes"], defaults(minor), arch, load_source("upstream"), {}, {})
    assert archive.url.endswith(f"kubernetes-server-linux-{arch}.tar.gz")
    assert list(map(len, archive.trusted)) == [128]


def test_the_archive_is_not_used_for_pinned_binaries_or_a_user_source(tmp_path):
    def get_names(names, source):
        return [artifact.name for artifact in artifacts_for(names, defaults(None), "amd64", source, {}, {})]

    assert get_names(["kubectl"], load_source("upstream")) == ["kubectl"]
    assert get_names(["kube-proxy"], load_source(edited(tmp_path, "dl.k8s.io", "mirror.test"))) == ["kube-proxy"]


def test_images_take_the_longest_whole_prefix(tmp_path):
    flat = load_source(edited(tmp_path, "[images]", '[images]\n"registry.k8s.io/coredns" = "flat.test/k8s/"'))
    assert flat.image("registry.k8s.io/coredns/coredns:v1") == "flat.test/k8s/coredns:v1"
    assert flat.image("registry.k8s.io/coredns-extra:v1") == "registry.k8s.io/coredns-extra:v1"
    assert load_source("china").image("registry.k8s.io/pause:3.10") == "m.daocloud.io/registry.k8s.io/pause:3.10"
    assert load_source("china").image("mine.test/pause:3.10") == "mine.test/pause:3.10"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "needs `format = 1`"),
        ("format = 1", "format =", "not valid TOML.*line 2"),
        ("[runc]", "[crun]", r"(?s)lacks \[runc\].*unknown table \[crun\]"),
        ("url =", "uri =", r"(?s)\[kubernetes\] lacks url.*uri is not one of"),
        ("{arch}", "{os}", r"url has \{os\}"),
        ("https://dl", "ftp://me:hunter2@dl", "is not an http"),
        ("https://dl", "https://me:hunter2/x@dl", "percent-encode"),
        ('"SHA256SUMS"', '"https://[x/sums"', r"\[etcd\] checksum is not an http"),
        ('"SHA256SUMS"', "true", r"\[etcd\] must be a table"),
        ('"ghcr.io" =', "ghcr.io =", "quotes around any key"),
        ('"ghcr.io" =', '"quay.io" =', "has no entry for ghcr.io/headlamp"),
        ('= "ghcr.io"', '= "https://ghcr.io"', "must be a registry"),
        ("[images]", '[sha256]\n"runc/1.0.0/amd64" = "abc"\n[images]', "not 64 hexadecimal"),
        ("[images]", '[sha256]\nrunc = "abc"\n[images]', "not a key such as"),
    ],
)
def test_a_bad_file_says_what_is_wrong(tmp_path, old, new, message):
    with pytest.raises(KbsError, match=message) as caught:
        load_source(edited(tmp_path, old, new))
    assert "hunter2" not in str(caught.value)


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(KbsError, match="upstream, china or the path"):
        load_source("chine")
