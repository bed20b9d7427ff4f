"""Keeps a run from succeeding while etcd has an alarm."""

from collections.abc import Sequence

from bootstrap.cluster.etcd import FULL, Etcdctl, Status, quota, troubles
from bootstrap.components.catalog import ETCD
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError, raise_all
from bootstrap.events import Caution
from bootstrap.remote.shell import Shell
from bootstrap.rollout.masters import Masters


def check_alarms(masters: Masters, settings: Settings, may_disarm: bool = False) -> None:
    """Raise for each alarm. `may_disarm` says that every member runs with the quota in `settings`."""
    shells, quota_bytes = list(masters.shells.values()), quota(settings.extra_args.get(ETCD.name, ()))
    shell, status = _read_status(masters)
    if not (shell and status and status.alarms):
        return
    if may_disarm and status.alarms == ("NOSPACE",) and _disarm(shell, shells, quota_bytes):
        shell.events(Caution("etcd's data is below its quota again, so its NOSPACE alarm was disarmed"))
        return
    raise_all([KbsError(what, where=shell.label, fix=fix) for what, fix in troubles(status, quota_bytes)])


def is_out_of_space(masters: Masters) -> bool:
    _, status = _read_status(masters)
    return status is not None and "NOSPACE" in status.alarms


def _read_status(masters: Masters) -> tuple[Shell | None, Status | None]:
    """Alarms are replicated, so one member's answer is enough."""
    answers = ((shell, Etcdctl(shell).status()) for shell in masters.shells.values())
    return next(((shell, status) for shell, status in answers if status), (None, None))


def _disarm(shell: Shell, shells: Sequence[Shell], quota_bytes: int) -> bool:
    def has_room(status: Status | None) -> bool:
        return status is not None and status.size <= quota_bytes * FULL

    return all(has_room(Etcdctl(other).status()) for other in shells) and Etcdctl(shell).attempt("alarm", "disarm").ok
