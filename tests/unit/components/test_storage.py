import shutil
import subprocess

import pytest

from bootstrap.components.storage import MOUNT_ORDER_FILE, get_mount_units
from tests.unit.builder import build


@pytest.mark.skipif(not shutil.which("systemd-escape"), reason="systemd-escape is not installed")
@pytest.mark.parametrize("path", ["/var/lib/etcd", "/mnt/disk-1/a_b.c", "/.hidden/é x"])
def test_mount_units_are_named_as_systemd_names_them(path):
    command = ["systemd-escape", "--path", "--suffix=mount", path]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() in get_mount_units([path])


def test_units_are_ordered_after_the_mounts_of_their_host():
    built = build(CONTAINER_STORAGE_DIR="/data/images")
    master, node = (built.files(host)[MOUNT_ORDER_FILE] for host in ("m1", "n1"))
    master_words, node_words = (set(file.content.decode().replace("=", " ").split()) for file in (master, node))
    assert {"opt.mount", "srv.mount", "data.mount", "var-lib-kbs.mount", "var-log.mount"} <= node_words
    assert {"var-lib-etcd.mount", "etcd.service"} <= master_words - node_words
    # The network waits for this unit, so a network mount would close an ordering cycle.
    assert "kbs-protection.service" not in master_words
    assert master.live
