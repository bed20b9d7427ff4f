import pytest

from bootstrap.config.runtime import RuntimeOptions, parse_docker_opts, registry_mirrors
from bootstrap.errors import KbsError


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("--exec-opt native.cgroupdriver=systemd --log-driver=json-file --live-restore", {}),
        ("--insecure-registry a:5000 --insecure-registry=http://b/", {"insecure_registries": ("a:5000", "b")}),
        ("--registry-mirror=https://m.example/", {"docker_hub_mirrors": ("https://m.example",)}),
        ("-g //data/./images/ -s vfs", {"data_root": "/data/images", "snapshotter": "native"}),
        ("--log-opt max-size=100m --log-opt=max-file=3", {"log_max_size": "100Mi", "log_max_files": 3}),
        ("--log-opt max-size=1.5GB", {"log_max_size": "1.5Gi"}),
        ("--log-opt max-size=4096", {"log_max_size": "4096"}),
        ("-D --max-concurrent-downloads 6", {"log_level": "debug", "max_concurrent_downloads": 6}),
    ],
)
def test_translates(text, fields):
    assert parse_docker_opts(text) == RuntimeOptions(**fields)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("--bip=10.0.0.1/24", "--bip=10.0.0.1/24 has no equivalent"),
        ("--exec-opt native.cgroupdriver=cgroupfs", "no equivalent"),
        ("--log-opt labels=a", "no equivalent"),
        ("--log-opt", "no equivalent"),
        ("--log-opt max-size", "max-size"),
        ("--log-opt max-size=0m", "not a size"),
        ("--log-opt max-file=1", "from 2"),
        ("--insecure-registry 10.0.0.0/8", "no ranges"),
        ("--insecure-registry", "one registry"),
        ("--registry-mirror m.example", "not a URL"),
        ("-s devicemapper", "overlay2"),
        ("--data-root data", "absolute"),
        *(
            (f"--data-root {path}", "system folder")
            for path in ["/", "//", "/data/..", "/var/lib/", "/etc/x", "/home/a"]
        ),
    ],
)
def test_refuses(text, complaint):
    with pytest.raises(KbsError, match=complaint):
        parse_docker_opts(text)


def test_docker_hub_has_one_list_of_mirrors_under_any_of_its_names():
    assert registry_mirrors("Index.docker.io=https://a docker.io=https://b") == {
        "docker.io": ("https://a", "https://b")
    }
