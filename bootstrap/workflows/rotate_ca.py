"""`kbs certs rotate-ca`: trust both authorities, reissue, drop the old ones. Each step is a rollout."""

from datetime import UTC, datetime

from bootstrap.errors import KbsError
from bootstrap.events import WHOLE, Caution, Step
from bootstrap.pki import certificates, store
from bootstrap.pki.vault import AUTHORITIES, DROP, REISSUE, TRUST, Vault
from bootstrap.rollout.masters import API_SECONDS
from bootstrap.rollout.older_pods import await_publication, describe_pods, replace_older_pods
from bootstrap.workflows.prepare import Intent, prepare
from bootstrap.workflows.survey import Run, Survey, survey
from bootstrap.workflows.up import Outcome, carry_out

_TITLES = {
    TRUST: "step 1 of 3: trusting the new authorities beside the old",
    REISSUE: "step 2 of 3: reissuing every certificate",
    DROP: "step 3 of 3: dropping the old authorities",
    "": "deleting the old keys",
}


def rotate_ca(run: Run, restart_pods: bool) -> Outcome:
    with survey(run, run.settings.hosts, lock_for="certs rotate-ca") as found:
        vault = store.load(run.settings.cert_dir)
        found.check_ownership(vault)
        found.check_complete("a rotation")
        if not vault.step:
            vault = vault.rotating(datetime.now(UTC))
            if vault.step == TRUST:
                found.check_healthy("a rotation")
        run.confirm(
            "Replace the cluster's authorities? Every kubeconfig and certificate from the old ones stops working."
        )

        if vault.step == TRUST:
            found, vault, _ = _step(found, vault)
            bundle = vault.shared["ca-chain.crt"].decode()
            masters = found.masters(found.members)
            if older := replace_older_pods(masters, bundle, restart_pods, run.settings.timeout, run.events):
                option = "" if restart_pods else ", or add --restart-pods to roll those that have a workload"
                raise KbsError(
                    "both CAs are trusted now, but these pods are older, and may know only the old one",
                    details=describe_pods(older),
                    fix=f"replace them and run kbs certs rotate-ca again{option}; until then both CAs work",
                )
            vault = vault.at_step(REISSUE)
        if vault.step == REISSUE:
            found, vault, _ = _step(found, vault)
            vault = vault.at_step(DROP)
        found, vault, _ = _step(found, vault)
        _forget_published(found)
        masters, bundle = found.masters(found.members), vault.shared["ca-chain.crt"].decode()
        await_publication(masters, bundle, run.settings.timeout)
        # A rotation from an expired CA has no first step, in which pods would have been replaced.
        if _has_expired_ca(vault):
            for pod in describe_pods(
                replace_older_pods(masters, bundle, restart_pods, run.settings.timeout, run.events)
            ):
                run.events(Caution(f"the pod {pod} may know only the old CA; replace it"))
        return _step(found, vault.after_rotation())[2]


def _has_expired_ca(vault: Vault) -> bool:
    old_cas = [*certificates.parse(vault.files[f"{name}.crt"]) for name in AUTHORITIES]
    return any(ca.not_valid_after_utc <= datetime.now(UTC) for ca in old_cas)


def _step(found: Survey, vault: Vault) -> tuple[Survey, Vault, Outcome]:
    """Ends only once every host has passed, so that the next step finds none behind."""
    found.fleet.events(Step(WHOLE, _TITLES[vault.step]))
    found.check_complete("a rotation")
    prepared = prepare(found, Intent(admit=False), vault)
    outcome = carry_out(found, prepared)
    return found.again(), prepared.vault, outcome


def _forget_published(found: Survey) -> None:
    """API servers only ever add to the CAs that they publish for extension servers. They make this anew at once."""
    delete = ("delete", "configmap", "extension-apiserver-authentication", "-n", "kube-system", "--ignore-not-found")
    found.masters(found.members).ask(lambda api: api.run(*delete, doing="withdraw the old CA"), API_SECONDS)
