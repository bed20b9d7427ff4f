import pytest

from bootstrap.config.reference import parse_reference
from bootstrap.errors import KbsError

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("written", "full"),
    [
        ("busybox", "docker.io/library/busybox:latest"),
        ("busybox:1.36", "docker.io/library/busybox:1.36"),
        ("team/app", "docker.io/team/app:latest"),
        ("index.docker.io/busybox", "docker.io/library/busybox:latest"),
        ("localhost/app", "localhost/app:latest"),
        ("localhost:5000", "docker.io/library/localhost:5000"),
        ("Registry/app", "Registry/app:latest"),
        ("[::1]:5000/a/b__c:V1", "[::1]:5000/a/b__c:V1"),
        (f"registry.k8s.io/pause:3.10@{DIGEST}", f"registry.k8s.io/pause@{DIGEST}"),
    ],
)
def test_names_are_completed(written, full):
    assert str(parse_reference(written)) == full


@pytest.mark.parametrize("written", ["", "App", "a:", "https://a.io/b", "a.io/../b", "a b", "a@sha256:12", "u@a.io/b"])
def test_bad_names(written):
    with pytest.raises(KbsError, match="is not an image's name"):
        parse_reference(written)
