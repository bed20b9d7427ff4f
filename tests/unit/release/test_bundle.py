import json
import zipfile
from compression import zstd
from dataclasses import replace
from pathlib import Path

import pytest

from bootstrap.errors import KbsError
from bootstrap.release.blobs import describe
from bootstrap.release.bundle import MANIFEST, Contents, check_replaceable, open_bundle, write_bundle
from bootstrap.release.cache import cache_dir
from bootstrap.release.versions import Images, Versions
from bootstrap.workflows.bundle import bundle as gather
from tests.unit.builder import settings

# Never write this file again: it stands for the bundles that users already have.
FORMAT_1 = Path(__file__).with_name("format-1.kbs")


def ignore(event):
    return None


def summary(contents):
    return (
        contents.versions,
        contents.images,
        {arch: {name: b.path.read_bytes() for name, b in found.items()} for arch, found in contents.binaries.items()},
        {arch: [(b.name, b.path.read_bytes()) for b in found] for arch, found in contents.archives.items()},
    )


def unpacked():
    return [path for path in cache_dir().glob("bundles/*") if path.is_dir()]


def rewritten(path, change):
    with zipfile.ZipFile(FORMAT_1) as original:
        members = {name: original.read(name) for name in original.namelist()}
    change(members, manifest := json.loads(members[MANIFEST]))
    with zipfile.ZipFile(path, "w") as bundle:
        for name, content in (members | {MANIFEST: json.dumps(manifest)}).items():
            bundle.writestr(name, content)
    return path


@pytest.fixture
def contents(tmp_path):
    files = {"etcd": b"etcd" * 1000, "empty": b"", "my image.tar": b"image"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    etcd, empty, image = describe({name: tmp_path / name for name in files}).values()
    return Contents(None, None, {"amd64": {"etcd": etcd, "empty": empty}, "arm64": {"etcd": etcd}}, {"amd64": (image,)})


def test_format_1_still_opens():
    assert summary(open_bundle(FORMAT_1, ignore)) == (
        Versions("1.34.11", "3.6.14", "2.3.4", "1.4.3", "1.9.1", "0.28.9"),
        Images("example.com/pause:1", "example.com/dns:1", "example.com/ui:1"),
        {"amd64": {"etcd": b"etcd for amd64"}, "arm64": {"etcd": b"etcd for arm64"}},
        {"amd64": [("pause.tar", b"an image")]},
    )


def test_what_goes_in_comes_out_and_gives_the_same_bundle(contents, tmp_path):
    write_bundle(tmp_path / "first", contents, ignore)
    opened = open_bundle(tmp_path / "first", ignore)
    assert summary(opened) == summary(contents)
    write_bundle(tmp_path / "second", opened, ignore)
    assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"etcd for ARM64")])
def test_it_is_unpacked_again_only_if_the_cache_was_harmed(harm):
    first, events = open_bundle(FORMAT_1, ignore), []
    assert (open_bundle(FORMAT_1, events.append), events) == (first, [])
    harm(first.binaries["arm64"]["etcd"].path)
    assert open_bundle(FORMAT_1, ignore).binaries["arm64"]["etcd"].path.read_bytes() == b"etcd for arm64"


def test_a_failed_write_leaves_the_old_file(contents, tmp_path):
    (path := tmp_path / "out" / "bundle").parent.mkdir()
    path.write_text("old")
    (tmp_path / "etcd").write_text("changed")
    with pytest.raises(KbsError, match="etcd: changed while kbs was running"):
        write_bundle(path, contents, ignore)
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]
    with pytest.raises(KbsError, match="cannot be written"):
        write_bundle(tmp_path / "typo" / "bundle", replace(contents, binaries={}), ignore)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        (b"", "is not a kbs bundle"),
        (b"PK\5\6" + bytes(18), "is not a kbs bundle"),
        (FORMAT_1.read_bytes()[:-1], "is damaged or cut short"),
        (FORMAT_1.read_bytes()[:100], "is damaged or cut short"),
        (FORMAT_1.read_bytes().replace(b"1.34.11", b"1.34.12"), "is damaged.*list of contents"),
        (FORMAT_1.read_bytes().replace(b"an image", b"an imagE"), "is damaged.*pause.tar"),
    ],
    ids=["missing", "empty", "other zip", "one byte short", "cut", "manifest", "image"],
)
def test_bad_files_are_refused_by_name(tmp_path, content, message):
    open_bundle(FORMAT_1, ignore)
    before = unpacked()
    if content is not None:
        (tmp_path / "my.kbs").write_bytes(content)
    with pytest.raises(KbsError, match=f"my.kbs: {message}"):
        open_bundle(tmp_path / "my.kbs", ignore)
    assert unpacked() == before


def image(manifest):
    return manifest["archives"]["amd64"][0]


def swap(content):
    packed = zstd.compress(content)
    return lambda members, manifest: members.update({f"blobs/{image(manifest)['sha256']}.zst": packed})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, manifest: manifest.update(format=2, binaries=0), "format 2.*\n.*upgrade kbs"),
        (lambda _, manifest: manifest.pop("binaries"), "manifest that is not valid"),
        (lambda _, manifest: manifest["versions"].update(etcd=3), "manifest that is not valid"),
        (lambda _, manifest: image(manifest).update(name="../x"), "manifest that is not valid"),
        (lambda _, manifest: image(manifest).update(sha256="../x"), "manifest that is not valid"),
        (lambda _, manifest: image(manifest).update(sha256="0" * 64), "pause.tar does not pass"),
        (swap(b"an imagE"), "pause.tar does not pass"),
        (swap(bytes(1 << 24)), "pause.tar does not pass"),
    ],
)
def test_a_sound_zip_with_wrong_contents(tmp_path, change, message):
    with pytest.raises(KbsError, match=message):
        open_bundle(rewritten(tmp_path / "my.kbs", change), ignore)
    assert unpacked() == []


def test_names_in_the_zip_never_reach_the_disk(tmp_path):
    path = rewritten(tmp_path / "my.kbs", lambda members, _: members.update({"../../../stray": b"x"}))
    assert summary(open_bundle(path, ignore)) == summary(open_bundle(FORMAT_1, ignore))
    assert not list(tmp_path.rglob("stray"))


@pytest.mark.parametrize("content", [None, b"", FORMAT_1.read_bytes()], ids=["new", "empty", "bundle"])
def test_a_bundle_may_replace_a_bundle_or_nothing(tmp_path, content):
    if content is not None:
        (tmp_path / "out").write_bytes(content)
    check_replaceable(tmp_path / "out")
    write_bundle(tmp_path / "out", contents := open_bundle(FORMAT_1, ignore), ignore)
    assert summary(open_bundle(tmp_path / "out", ignore)) == summary(contents)


def test_any_other_file_is_kept_and_refused_before_a_download(tmp_path):
    (path := tmp_path / "config.env").write_text("MASTERS=10.0.0.11\n")
    for target in (path, tmp_path):
        with pytest.raises(KbsError, match="exists and is not a kbs bundle"):
            gather(settings(DOWNLOAD_SOURCE=tmp_path / "absent.toml"), target, ["amd64"], ignore)
    assert path.read_text() == "MASTERS=10.0.0.11\n"
