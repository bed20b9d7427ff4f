"""Refuses a config that would revert a change made from another copy of it."""

import getpass
import math
import socket
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from bootstrap.cluster.kubectl import Object
from bootstrap.components.setting_history import digest_settings, find_reverts, get_history, update_history
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError, abridged
from bootstrap.rollout.plan import Plan


def guard_plan(plan: Plan, manifests: Sequence[Object], key: bytes, allow_revert: bool) -> Plan:
    """Return `plan` with the history that it commits, and a warning for each revert if those are allowed."""
    settings, record = plan.cluster.settings, plan.cluster.record
    history, source = get_history(record, key), _get_source(settings)
    digests = digest_settings(plan.cluster, manifests, key)
    names = find_reverts(history, digests, source, _get_modified_time(settings), settings.overridden)
    if names and not plan.changes_anything:
        return replace(plan, settings_history=history)
    reverts = [
        f"this config reverts {name}, which {history[name].changed_by} changed at"
        f" {datetime.fromtimestamp(history[name].changed_at, UTC):%Y-%m-%d %H:%M} UTC"
        for name in names
    ]
    # A restore has stopped the API by now, and goes back on purpose.
    if reverts and not (allow_revert or record.restored):
        raise KbsError(
            "is older than the cluster's last change; nothing was changed",
            where=settings.config_file or "the config",
            details=abridged(reverts),
            fix="update this copy of the config (kbs plan shows the difference); to revert, run kbs up --allow-revert,"
            " or add that option to kbs upgrade",
        )
    history = update_history(history, digests, source, int(time.time()) if plan.changes_anything else 0)
    return replace(plan, settings_history=history, cautions=(*plan.cautions, *reverts))


def _get_source(settings: Settings) -> str:
    return f"{getpass.getuser()}@{socket.gethostname()}:{settings.config_file or 'environment'}"


def _get_modified_time(settings: Settings) -> float:
    """Of the newest among the config file and the files that it names."""
    if settings.config_file is None:
        return math.inf
    paths = [
        *(settings.config_file, settings.admission_config_file, settings.kubelet_config_file),
        *(settings.registry_ca_file, settings.registry_auth_file),
        *(settings.manifests_dir.rglob("*") if settings.manifests_dir else ()),
    ]
    return max((path.stat().st_mtime for path in paths if path and path.is_file()), default=math.inf)
