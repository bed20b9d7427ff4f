"""Checks on one host that a change of mirrors, proxy, registry CA or credentials breaks no image pull."""

from collections.abc import Sequence

from bootstrap.cluster import layout
from bootstrap.cluster.image_pull import check_image_pulls, select_images
from bootstrap.errors import KbsError
from bootstrap.events import Caution
from bootstrap.remote.transfer import read_files
from bootstrap.rollout.diff import PULL_CONFIGURATION
from bootstrap.rollout.host import HostWork
from bootstrap.rollout.masters import API_SECONDS, Masters
from bootstrap.rollout.plan import Plan


class ImagePullCheck:
    def __init__(self, plan: Plan, masters: Masters, works: Sequence[HostWork]) -> None:
        """`works` are in the order of the rollout. The first whose pull configuration changes is checked."""
        self._plan = plan
        self._masters = masters
        self._nodes = plan.live.nodes if plan.live else {}
        changed = (work for work in works if work.plan.changes_image_pulls and work.member.name in self._nodes)
        self._work = next(changed, None)
        self._uncommitted = [w for w in works if plan.undoable and w.plan.unproven and w.member.name in self._nodes]
        self._pulled_before: list[str] = []

    def take_baseline(self) -> None:
        if self._work:
            errors = self._pull(self._work, self._select_images())
            self._pulled_before = [image for image, error in errors.items() if error is None]
            if failed := ", ".join(image for image, error in errors.items() if error):
                self._work.shell.events(Caution(f"{self._work.shell.label}: before any change, cannot pull {failed}"))
        elif work := next(filter(_has_uncommitted_pull_configuration, self._uncommitted), None):
            # There is no baseline, so the pods' images stand for it. After a rollback, the next run has one.
            self._work = work
            self._pulled_before = [image for image in self._select_images() if image != self._plan.cluster.images.pause]

    def _select_images(self) -> tuple[str, ...]:
        pods = self._masters.ask(lambda kubectl: kubectl.items("/api/v1/pods"), API_SECONDS)
        return select_images(pods, self._plan.cluster.images.pause, self._nodes.values())

    def check_batch(self, batch: Sequence[HostWork]) -> None:
        if self._work is None or self._work not in batch:
            return
        failed = [image for image, error in self._pull(self._work, self._pulled_before).items() if error]
        # Once more, so that a registry's transient error rolls nothing back.
        if details := [f"{image}: {error}" for image, error in self._pull(self._work, failed).items() if error]:
            raise KbsError(
                "cannot pull images that it could pull before the change",
                where=self._work.shell.label,
                details=details,
                fix="correct REGISTRY_MIRRORS, REGISTRY_AUTH_FILE, REGISTRY_CA_FILE, DOCKER_OPTS or the proxy settings,"
                " then run kbs up",
            )

    def _pull(self, work: HostWork, images: Sequence[str]) -> dict[str, str | None]:
        return check_image_pulls(work.shell, self._nodes[work.member.name], images, self._plan.cluster.settings)


def _has_uncommitted_pull_configuration(work: HostWork) -> bool:
    journal = read_files(work.shell, [layout.UNDO]).get(layout.UNDO, "")
    return any(path in journal for path in PULL_CONFIGURATION)
