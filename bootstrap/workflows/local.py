"""The verbs that connect to nothing: `kbs init` and `kbs kubeconfig`."""

import base64
import os
from contextlib import suppress
from pathlib import Path

lazy import yaml

from bootstrap import atomic
from bootstrap.config.example import example
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError
lazy from bootstrap.pki import store
lazy from bootstrap.pki.kubeconfig import merge
lazy from bootstrap.workflows.binding import check_configured_hosts


def init(path: Path) -> None:
    content = example().encode()
    if path.is_file() and path.stat().st_size < len(content) and content.startswith(path.read_bytes()):
        # An empty or truncated copy of the example has nothing of the user's in it.
        atomic.write(path.resolve(), content, path.stat().st_mode & 0o777)
        return
    # Checked first, since on a full disk the write would fail before it finds the existing file.
    with suppress(FileExistsError):
        if not os.path.lexists(path):
            atomic.create(path, content)
            return
    raise KbsError("exists already, and was left alone", where=path, fix="edit it, or name another with --config")


def kubeconfig(settings: Settings) -> bytes:
    vault = store.load(settings.cert_dir)
    if (content := vault.files.get(store.KUBECONFIG)) is None:
        fix = "kbs up makes it; kbs certs pull rebuilds it"
        raise KbsError("holds no kubeconfig", where=settings.cert_dir, fix=fix)
    check_configured_hosts(vault, settings)
    if not _is_complete_kubeconfig(content):
        path = settings.cert_dir / store.KUBECONFIG
        raise KbsError("is empty, truncated or damaged", where=path, fix="run kbs certs pull to rebuild it")
    return content


def merge_kubeconfig(settings: Settings) -> tuple[Path, str]:
    """Gives the file that kubectl reads first, and our context in it."""
    named = next(filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep)), None)
    path = Path(os.path.expanduser(named or "~/.kube/config"))  # noqa: PTH111 (Path's raises)
    return path, merge(kubeconfig(settings), path)


def _is_complete_kubeconfig(content: bytes) -> bool:
    try:
        document = yaml.safe_load(content)
        names = [[entry["name"] for entry in document[section]] for section in ("clusters", "users", "contexts")]
        # The private key is the last value in the file.
        key = base64.b64decode(document["users"][-1]["user"]["client-key-data"])
        return document["current-context"] in names[-1] and key.rstrip().endswith(b"KEY-----") and b"-----END" in key
    except yaml.YAMLError, LookupError, TypeError, ValueError:
        return False
