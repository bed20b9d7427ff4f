"""`kbs upgrade`: brings the cluster to the versions that the config names."""

from dataclasses import asdict, replace

from bootstrap.cluster.record import Software
from bootstrap.errors import KbsError
from bootstrap.release import skew
from bootstrap.rollout.drain import Losses
from bootstrap.workflows.backup import save_in_cert_dir
from bootstrap.workflows.prepare import Intent, prepare
from bootstrap.workflows.survey import Run, survey
from bootstrap.workflows.up import Outcome, carry_out


def upgrade(run: Run, allowed: Losses, allow_revert: bool) -> Outcome | None:
    """None if the cluster runs those versions already."""
    with survey(run, run.settings.hosts, lock_for="upgrade") as found:
        before = found.existing_record()
        # `up` stays away until the upgrade is through, and a blocked drain may need another node.
        intent = Intent(upgrade=True, admit=before.upgrading_from is not None, allow_revert=allow_revert)
        prepared = prepare(found, intent)
        after = prepared.plan.cluster.record
        if after.upgrading_from is None:
            # The last run may have committed, and then failed at the add-ons or the final checks.
            return carry_out(found, prepared) if before.verification_pending else None
        if before.upgrading_from is None:
            found.check_complete("an upgrade")
            found.check_healthy("an upgrade")
        elif away := [m.endpoint for m in after.masters if m.endpoint not in found.facts]:
            raise KbsError(f"the upgrade cannot go on without {', '.join(away)}", fix="bring it back, or kbs remove it")
        if prepared.plan.live:
            found.drain(allowed).check([host.member.name for host in prepared.plan.drained])
        run.confirm(f"Upgrade {_changes(before.software, after.software)}?")
        if before.upgrading_from is None:
            save_in_cert_dir(found, f"before-{after.software.versions.kubernetes}")
        if not skew.same_minors(after.upgrading_from, after.software.versions):
            # No client may be newer than an API server that it might reach.
            carry_out(found, prepare(found, replace(intent, scope=run.settings.masters, core_only=True)))
            found = found.again()
            prepared = prepare(found, intent)
        return carry_out(found, prepared, allowed)


def _changes(old: Software, new: Software) -> str:
    was, wanted = asdict(old.versions), asdict(new.versions)
    steps = [f"{name} {was[name]} to {version}" for name, version in wanted.items() if version != was[name]]
    if old == new:
        return f"the rest of the cluster to {new.versions.kubernetes}"
    return ", ".join(steps) or "to other builds of the same versions"
