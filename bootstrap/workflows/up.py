"""`kbs up` and `kbs redeploy`: bring hosts to what the config says."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bootstrap.cluster.api_address import check_api_address
from bootstrap.cluster.layout import API_PORT
from bootstrap.config.hosts import Host
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError
from bootstrap.events import Caution, Notice
from bootstrap.pki import store
from bootstrap.rollout.drain import NO_LOSSES, Losses
from bootstrap.rollout.run import roll_out
from bootstrap.workflows.plan import Preview, preview
from bootstrap.workflows.prepare import Intent, Prepared, prepare
from bootstrap.workflows.survey import Run, Survey, reach, survey


@dataclass(frozen=True)
class Outcome:
    api: str
    kubeconfig: Path
    version: str
    changed: tuple[str, ...]
    idle: bool
    missed: tuple[KbsError, ...]
    """Hosts that could not be reached. The others were served."""
    api_answers: bool = True
    """False if no API server of the cluster answers at MASTER_ADVERTISE_ADDRESS."""


def up(run: Run, intent: Intent, verb: str, format_plan: Callable[[Preview], Iterable[str]]) -> Outcome:
    with survey(run, reach(run.settings, intent.scope), lock_for=verb) as found:
        prepared = prepare(found, intent)
        if prepared.plan.changes_anything:
            run.events(Notice("\n".join(format_plan(preview(found, prepared.plan)))))
        return carry_out(found, prepared)


def carry_out(found: Survey, prepared: Prepared, allowed: Losses = NO_LOSSES) -> Outcome:
    plan, folder = prepared.plan, found.settings.cert_dir
    for caution in plan.cautions:
        found.fleet.events(Caution(caution))
    store.save(folder, prepared.vault, prepared.stored)
    drain = replace(found.drain(allowed), masters=prepared.masters)
    roll_out(plan, found.fleet, found.lock, drain, found.facts, prepared.blobs)
    api_error = None
    if address := found.settings.advertise_address:
        api_error = check_api_address(address, prepared.vault.shared["ca.crt"], [*prepared.masters.shells.values()])
    if api_error:
        found.fleet.events(Caution(str(api_error)))
    return Outcome(
        api_answers=api_error is None,
        api=f"https://{plan.cluster.advertise_address}:{API_PORT}",
        kubeconfig=folder / store.KUBECONFIG,
        version=plan.cluster.versions.kubernetes,
        changed=tuple(host.member.endpoint for host in plan.hosts if not host.idle),
        idle=plan.idle,
        missed=tuple(found.missed.values()),
    )


def select(settings: Settings, words: Sequence[str]) -> list[Host]:
    """`masters`, `nodes`, or hosts as the config names them, with or without user and port."""
    groups = {"masters": settings.masters, "nodes": settings.nodes or settings.masters}
    chosen: list[Host] = []
    for word in map(str.lower, words):
        exact = [host for host in settings.hosts if word in (str(host).lower(), host.endpoint)]
        hosts = groups.get(word) or exact or [host for host in settings.hosts if word == host.address.lower()]
        if not hosts:
            some = ", ".join(map(str, settings.hosts[:5]))
            raise KbsError(f"{word} is in neither MASTERS nor NODES", fix=f"name masters, nodes or a host: {some}")
        chosen += hosts
    return chosen
