import os

import pytest

from bootstrap.errors import KbsError
from bootstrap.pki.kubeconfig import merge

OURS = b"{current-context: kbs, clusters: [{name: kbs}], users: [{name: kbs}], contexts: [{name: kbs}]}"


def test_the_users_texts_stay_texts_for_kubectl(tmp_path):
    (path := tmp_path / "config").write_text('users: [{name: a, exec: {args: ["089", "y", "1e3", "no"], tty: true}}]')
    merge(OURS, path)
    assert """args: - "089" - "y" - "1e3" - 'no' tty: true""" in " ".join(path.read_text().split())


def test_only_a_plain_file_is_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "config")
    with pytest.raises(KbsError, match="not a plain file"):
        merge(OURS, path)
    assert path.is_fifo()
