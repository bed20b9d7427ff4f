"""`kbs certs list` and `kbs certs pull`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from bootstrap.cluster import layout
from bootstrap.components.catalog import QUESTIONS
from bootstrap.errors import KbsError, raise_all
from bootstrap.pki import certificates, store
from bootstrap.pki.vault import STEPS, Vault
from bootstrap.workflows import binding, keys
from bootstrap.workflows.survey import Run, Survey, survey

WITH_CERTIFICATES = replace(QUESTIONS, read=[*QUESTIONS.read, f"{layout.CERTS}/*.crt"])


@dataclass(frozen=True)
class Listed:
    where: str
    file: str
    subject: str
    expires: datetime | None
    state: Literal["ok", "expiring", "expired", "unreadable"]
    authority: bool = False


def listing(run: Run) -> tuple[list[Listed], list[KbsError]]:
    with survey(run, run.settings.hosts, questions=WITH_CERTIFICATES) as found:
        found.existing_record()
        return list(inventory(found)), list(found.missed.values())


def inventory(found: Survey) -> Iterator[Listed]:
    """What the hosts really have. `found` must come from WITH_CERTIFICATES."""
    now, local = datetime.now(UTC), store.load(found.settings.cert_dir).files
    files = [("CERT_DIR", "admin.crt", local["admin.crt"])] if "admin.crt" in local else []
    for endpoint, facts in found.facts.items():
        label = found.fleet.shells[endpoint].label
        files += [(label, path, text.encode()) for path, text in facts.files.items() if path.endswith(".crt")]
    for where, path, pem in files:
        if not (held := certificates.parse(pem)):
            yield Listed(where, path, "", None, "unreadable")
        for each in held:
            end, subject = each.not_valid_after_utc, each.subject.rfc4514_string()
            due: Literal["expiring", "ok"] = "expiring" if certificates.near_expiry(each, now) else "ok"
            yield Listed(where, path, subject, end, "expired" if end <= now else due, certificates.may_sign(each))


def pull(run: Run) -> bool:
    """Gives False if CERT_DIR was up to date. Each host's own certificates are taken over by the next `up`."""
    folder = run.settings.cert_dir
    with survey(run, run.settings.masters, questions=replace(QUESTIONS, read=[*QUESTIONS.read, layout.ROOTS])) as found:
        if found.record is None and not (found.owners or found.missed):
            fix = "kbs up creates one; if nodes still run an earlier one, kbs restore FILE or kbs down"
            raise KbsError("there is no cluster on these masters, so there are no keys to pull", fix=fix)
        record, stored = found.existing_record(), store.load(folder)
        roots = _newest_roots(found)
        if (ours := stored.root_checksums) and not ours.items() <= roots.root_checksums.items():
            # They may be the only copy of another cluster's.
            what = "holds other keys than this cluster's, and kbs never overwrites keys"
            raise KbsError(what, where=folder, fix="move the folder away, or name an empty one as CERT_DIR")
        binding.check_live_cluster(binding.read_binding(stored), run.settings, record)
        vault = keys.for_operator(Vault({**stored.files, **roots.files}), run.settings, record)
        store.save(folder, vault, stored)
        return vault.files != stored.files


def _newest_roots(found: Survey) -> Vault:
    """Masters differ while a step of a rotation is under way."""
    copies = filter(None, (Vault.loads(facts.files.get(layout.ROOTS, "")) for facts in found.facts.values()))
    sound = [roots for roots in copies if all(map(roots.owns, found.root_checksums))]
    if not sound:
        fix = "copy CERT_DIR from a colleague; kbs restore also brings back a backup's keys"
        raise_all([*found.missed.values(), KbsError(f"no master has a sound {layout.ROOTS}", fix=fix)])
    return max(sound, key=lambda roots: ("", *STEPS).index(roots.step))
