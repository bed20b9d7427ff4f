"""Brings the vault up to date for the hosts of a run."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from bootstrap.cluster import layout
from bootstrap.cluster.record import Record
from bootstrap.components.desired import identities_at
from bootstrap.components.model import Site, advertise_address
from bootstrap.config.settings import Settings
from bootstrap.pki import certificates, store
from bootstrap.pki.certificates import Identity
from bootstrap.pki.kubeconfig import admin_kubeconfig
from bootstrap.pki.vault import ADMIN, Vault, pair_names
from bootstrap.remote.fleet import Fleet
from bootstrap.remote.transfer import read_files
from bootstrap.rollout.diff import HostPlan
from bootstrap.workflows.binding import add_binding, get_binding


def for_hosts(vault: Vault, sites: Sequence[Site], settings: Settings, fleet: Fleet, renew: bool) -> Vault:
    now = datetime.now(UTC)
    vault = vault.with_roots(now)
    if not renew:
        found = fleet.each(lambda site: list(_unfamiliar(vault, site, fleet)), sites)
        vault = vault.adopting((entry for entries in found for entry in entries), now)
    wanted = (entry for site in sites for entry in identities_at(site))
    return vault.with_certificates(wanted, now, settings.cert_lifetime, renew)


def _unfamiliar(vault: Vault, site: Site, fleet: Fleet) -> Iterator[tuple[str, Identity, bytes, bytes]]:
    """The certificates that a host has and the vault has not. As a rule there are none, and nothing is asked."""
    paths = {}
    for folder, identity in identities_at(site):
        crt, key = pair_names(f"{layout.CERTS}/", identity)
        ours = hashlib.sha256(vault.files.get(pair_names(folder, identity)[0], b"")).hexdigest()
        if site.facts.digests.get(crt, ours) != ours:
            paths[folder, identity] = crt, key
    files = read_files(fleet.shells[site.member.endpoint], [path for pair in paths.values() for path in pair])
    for (folder, identity), (crt, key) in paths.items():
        yield folder, identity, files.get(crt, "").encode(), files.get(key, "").encode()


def replaces_expired(hosts: Sequence[HostPlan], fleet: Fleet) -> bool:
    """If so, there are no good files to go back to."""

    def on(host: HostPlan) -> bool:
        paths = [c.file.path for c in host.files if c.reason == "changed" and c.file.path.endswith(".crt")]
        texts = read_files(fleet.shells[host.member.endpoint], paths).values()
        held = (each for text in texts for each in certificates.parse(text.encode()))
        return any(each.not_valid_after_utc <= datetime.now(UTC) for each in held)

    return any(fleet.each(on, [host for host in hosts if host.established and host.files]))


def for_operator(vault: Vault, settings: Settings, record: Record, renew: bool = False) -> Vault:
    def url(address: str) -> str:
        return f"https://{address}:{layout.API_PORT}"

    vault = vault.with_certificates([("", ADMIN)], datetime.now(UTC), settings.cert_lifetime, renew)
    masters = {master.name: url(master.dialed) for master in record.masters if len(record.masters) > 1}
    kubeconfig = admin_kubeconfig(vault, f"kbs-{record.cluster_id}", url(advertise_address(settings, record)), masters)
    return add_binding(Vault({**vault.files, store.KUBECONFIG: kubeconfig}), get_binding(record, settings))
