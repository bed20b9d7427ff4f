"""Tracks the committed values of settings, to tell a deliberate change from an outdated copy of the config."""

import hmac
import json
from collections.abc import Collection, Mapping, Sequence

from bootstrap.cluster.kubectl import Object
from bootstrap.cluster.objects import title
from bootstrap.cluster.record import Record, SettingHistory
from bootstrap.components.model import Cluster

MAX_DIGESTS = 20
MANIFEST_PREFIX, HOST_PREFIX = "MANIFESTS_DIR:", "MASTERS and NODES:"
# Not those that are the operator's own (SSH, downloads, timeouts), or that cannot change.
_TRACKED_BY_TEXT = (
    *("CONTAINER_SELINUX", "DOCKER_OPTS", "EXTRA_SANS", "FLANNEL_PORT", "IMAGE_REPOSITORY", "REGISTRY_MIRRORS"),
    *("KUBE_ENABLE_CLUSTER_DNS", "KUBE_ENABLE_CLUSTER_UI", "NODE_LABELS", "NODE_TAINTS", "NON_MASQUERADE_CIDR"),
    *("PAUSE_IMAGE", "DNS_IMAGE", "UI_IMAGE"),
)

type History = Mapping[str, SettingHistory]


def digest_settings(cluster: Cluster, manifests: Sequence[Object], key: bytes) -> dict[str, str]:
    """Digest each setting that shapes the cluster. `key` keeps a password in a value from being guessed."""
    settings = cluster.settings
    values: dict[str, object] = {
        **{name: text for name, text in settings.texts.items() if name in _TRACKED_BY_TEXT or "_EXTRA_ARGS" in name},
        **{name: settings.host_proxies.get(name) for name in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")},
        **_get_roles(cluster),
        **{MANIFEST_PREFIX + title(item): item for item in manifests},
        "MASTER_ADVERTISE_ADDRESS": settings.advertise_address,
        "ADMISSION_CONTROL": cluster.admission.enabled,
        "DISABLE_ADMISSION_CONTROL": cluster.admission.disabled,
        "ADMISSION_CONFIG_FILE": cluster.admission.configuration,
        "KUBELET_CONFIG_FILE": cluster.kubelet_overrides,
        "REGISTRY_CA_FILE": cluster.registry_ca,
        "REGISTRY_AUTH_FILE": cluster.registry_credentials,
    }
    return {name: _digest_value(name, value, key) for name, value in values.items()}


def _digest_value(name: str, value: object, key: bytes) -> str:
    return hmac.digest(key.strip(), json.dumps([name, value], sort_keys=True).encode(), "sha256")[:6].hex()


def _get_roles(cluster: Cluster) -> dict[str, object]:
    """None for a host that has left the cluster, so that an older config does not add it again."""
    known = (name for name in cluster.record.settings_history if name.startswith(HOST_PREFIX))
    retired = (HOST_PREFIX + member.endpoint for member in cluster.record.retired)
    roles = {HOST_PREFIX + m.endpoint: (m.master, m.schedulable) for m in cluster.record.members}
    return {**dict.fromkeys([*known, *retired]), **roles}


def get_history(record: Record, key: bytes) -> History:
    """A record of format 1 has no history, but does have the admission plugins."""
    if record.settings_history or not record.admission:
        return record.settings_history
    name = "ADMISSION_CONTROL"
    return {name: SettingHistory((_digest_value(name, record.admission, key),), "an earlier kbs", 0)}


def update_history(history: History, digests: Mapping[str, str], source: str, now: int) -> History:
    """Append each digest that differs from the current one."""
    updated = dict(history)
    for name, digest in digests.items():
        previous = history[name].digests if name in history else ()
        if previous[-1:] != (digest,):
            earlier = [other for other in previous if other != digest]
            updated[name] = SettingHistory((*earlier, digest)[-MAX_DIGESTS:], source, now)
    return updated


def find_reverts(
    history: History, digests: Mapping[str, str], source: str, modified_at: float, overridden: Collection[str]
) -> list[str]:
    """List the settings that another source has changed, and that this config would change without knowing of it.

    That is so if the config has a superseded value, or was last edited, at `modified_at`, before the change.
    """
    return [
        name
        for name, digest in digests.items()
        if (entry := history.get(name)) and entry.digests[-1] != digest
        if entry.changed_by != source and not _is_overridden(name, overridden)
        if digest in entry.digests or modified_at < entry.changed_at
    ]


def _is_overridden(name: str, overridden: Collection[str]) -> bool:
    return any(setting in overridden for setting in name.partition(":")[0].split(" and "))
