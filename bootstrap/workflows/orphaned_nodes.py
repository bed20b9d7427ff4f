"""Decides whether `down` may clean nodes without the cluster's keys: only if their control plane is gone."""

import re
from collections.abc import Iterable

from bootstrap.cluster import layout
from bootstrap.cluster.api_listener import is_api_listening
from bootstrap.errors import KbsError, Problems
from bootstrap.events import Caution
from bootstrap.pki.vault import Vault
from bootstrap.remote.transfer import read_files
from bootstrap.rollout.plan import has_etcd_data
from bootstrap.workflows.survey import Survey

_CLIENT_CONFIGS = (f"{layout.CFG}/kubelet.kubeconfig", f"{layout.CFG}/kbs-api-proxy-haproxy.cfg")


def check_cleanable(found: Survey, stored: Vault) -> None:
    """Refuses hosts that the keys in `stored` do not own, unless they are nodes whose masters are all blank."""
    try:
        found.check_ownership(stored)
    except KbsError as error:
        if not _are_masters_blank(found):
            raise
        if problems := _check_nodes(found, stored):
            raise Problems(problems) from error
        what = "CERT_DIR does not have the keys of these nodes, but their masters are blank or gone"
        found.fleet.events(Caution(f"{what}, so they are cleaned"))


def parse_api_addresses(texts: Iterable[str]) -> set[str]:
    """Returns the masters that a kubeconfig or an HAProxy configuration names."""
    pattern = rf"(?m)^\s*server(?:: \W?https://| \S+ )([\w.-]+):{layout.API_PORT}\b"
    return {*re.findall(pattern, text) for text in texts} - {"127.0.0.1"}


def _are_masters_blank(found: Survey) -> bool:
    masters = {host.endpoint for host in found.settings.masters}
    has_master_state = any(has_etcd_data(facts) or layout.RECORD in facts.files for facts in found.facts.values())
    return masters <= found.facts.keys() - found.owners.keys() and not has_master_state


def _check_nodes(found: Survey, stored: Vault) -> list[KbsError]:
    masters = [found.facts[host.endpoint] for host in found.settings.masters]
    blank = {*(facts.dialed for facts in masters), *(str(a.interface.ip) for facts in masters for a in facts.addresses)}
    identities = {owner.roots.get("encryption.key") for owner in found.owners.values()}
    # With keys of two clusters in view, a master that is merely down is likelier than one that is gone.
    is_one_cluster = len((identities | {stored.root_checksums.get("encryption.key")}) - {None}) <= 1

    def check_node(endpoint: str) -> KbsError | None:
        shell = found.fleet.shells[endpoint]
        unlisted = parse_api_addresses(read_files(shell, _CLIENT_CONFIGS).values()) - blank
        if answering := [address for address in sorted(unlisted) if is_api_listening(shell, address)]:
            what = f"is a node of the running cluster on {', '.join(answering)}; nothing was changed"
            fix = "take it out of NODES; or, to remove that cluster, list its masters in MASTERS and run kbs certs pull"
            return KbsError(what, where=shell.label, fix=fix)
        if unlisted and not is_one_cluster:
            what = f"is a node of {', '.join(sorted(unlisted))}, which is not in MASTERS; nothing was changed"
            fix = "if that cluster is gone, list only its nodes in NODES and set CERT_DIR to an empty directory"
            return KbsError(what, where=shell.label, fix=fix)
        return None

    unowned = [endpoint for endpoint, owner in found.owners.items() if not (owner.roots and stored.owns(owner.roots))]
    return [error for error in found.fleet.attempt_each(check_node, unowned) if error]
