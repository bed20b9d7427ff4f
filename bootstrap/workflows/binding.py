"""Binds CERT_DIR to one cluster, so that two clusters never share keys."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace

from cryptography import x509

from bootstrap.cluster.record import Record
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError, abridged
from bootstrap.pki import certificates, store
from bootstrap.pki.vault import Vault
from bootstrap.remote.facts import Facts

FORMAT = 1
_USE_OWN_DIRECTORY = "set CERT_DIR in this config to a new directory"


@dataclass(frozen=True)
class BoundHost:
    endpoint: str
    address: str
    master: bool
    cleaned: bool = False


@dataclass(frozen=True)
class Binding:
    """The cluster that was last given the keys in CERT_DIR."""

    cluster_id: str
    hosts: tuple[BoundHost, ...]
    jump_host: str | None
    """SSH_JUMP_HOST, or "" for none. None if the binding was derived, in which case addresses stand for endpoints."""

    def select_hosts(
        self, settings: Settings, facts: Mapping[str, Facts], missed: Collection[str] = ()
    ) -> set[BoundHost]:
        """Return the hosts that answered with `facts`, or whose endpoints are `missed`.

        A private address proves nothing where an endpoint is known, since another network may have it too.
        """
        names = {*facts, *missed}
        if self.jump_host is None:
            names |= {*seen.ip_addresses for seen in facts.values()}
        elif self.jump_host != _get_jump_host(settings):
            return set()
        return {host for host in self.hosts if host.endpoint in names}


def _get_jump_host(settings: Settings) -> str:
    return settings.ssh_jump_host.endpoint if settings.ssh_jump_host else ""


def get_binding(record: Record, settings: Settings) -> Binding:
    members = (*record.members, *record.retired)
    hosts = tuple(BoundHost(member.endpoint, member.address, member.master) for member in members)
    return Binding(record.cluster_id, hosts, _get_jump_host(settings))


def add_binding(vault: Vault, binding: Binding) -> Vault:
    content = json.dumps({"format": FORMAT, **asdict(binding)}, indent=1).encode() + b"\n"
    return Vault({**vault.files, store.BINDING: content})


def read_binding(vault: Vault) -> Binding:
    """Without a readable cluster.json, as in a CERT_DIR of kbs 0.1, derive it from the other files."""
    try:
        data = json.loads(vault.files[store.BINDING])
        if data["format"] > FORMAT:
            what = f"{store.BINDING} has format {data['format']}, and this kbs reads up to {FORMAT}"
            raise KbsError(what, where="CERT_DIR", fix="install a newer kbs")
        return Binding(data["cluster_id"], tuple(BoundHost(**host) for host in data["hosts"]), data["jump_host"])
    except KeyError, TypeError, ValueError:
        return _derive_binding(vault)


def _derive_binding(vault: Vault) -> Binding:
    kubeconfig = vault.files.get(store.KUBECONFIG, b"").decode(errors="replace")
    hosts = [
        BoundHost(str(address), str(address), name.replace("kubelet-server", "kube-apiserver") in vault.files)
        for name, pem in vault.files.items()
        if name.endswith("/kubelet-server.crt")
        for certificate in certificates.parse(pem)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for address in extension.value.get_values_for_type(x509.IPAddress)
    ]
    # After kbs certs pull there are no host certificates.
    servers = [BoundHost(name, name, True) for name in re.findall(r"server: \W?https://([^:]+)", kubeconfig)]
    cluster_id = re.search(r"current-context: \W?kbs-(\w+)", kubeconfig)
    return Binding(cluster_id[1] if cluster_id else "", tuple(hosts or servers[1:] or servers), None)


def mark_cleaned(settings: Settings, record: Record | None, clean: Mapping[str, Facts]) -> list[str]:
    """Note in CERT_DIR that the `clean` hosts hold nothing of the cluster. Return the endpoints of its other hosts."""
    stored = store.load(settings.cert_dir)
    before = read_binding(stored)
    if record:
        # These are the cluster's own hosts, however the config names them now.
        addresses = {*seen.ip_addresses for seen in clean.values()}
        binding = get_binding(record, settings)
        cleaned = {host for host in binding.hosts if host.address in addresses or host.endpoint in clean}
        earlier = {host.endpoint for host in before.hosts if host.cleaned}
        cleaned |= {host for host in binding.hosts if host.endpoint in earlier}
    else:
        binding, cleaned = before, before.select_hosts(settings, clean)
    if not cleaned:
        return []
    binding = replace(binding, hosts=tuple(replace(h, cleaned=True) if h in cleaned else h for h in binding.hosts))
    is_other_clusters = store.BINDING in stored.files and before.cluster_id != binding.cluster_id
    if before.hosts and not is_other_clusters:
        store.save(settings.cert_dir, add_binding(stored, binding), stored)
    return [host.endpoint for host in binding.hosts if not host.cleaned]


def check_creation(
    binding: Binding, settings: Settings, facts: Mapping[str, Facts], unreachable: Collection[str]
) -> None:
    """Refuse to create a cluster under keys that another cluster has, or may still have.

    `facts` are those of the hosts that answered, none of which runs a cluster.
    """
    if not binding.hosts:
        return
    if not binding.select_hosts(settings, facts, unreachable):
        raise _create_foreign_error(binding, settings, _USE_OWN_DIRECTORY)
    if all(host.cleaned for host in binding.hosts):
        return
    reached = binding.select_hosts(settings, facts)
    unknown = [host.endpoint for host in binding.hosts if not (host.cleaned or host in reached)]
    if unknown := list(dict.fromkeys([*unknown, *unreachable])):
        raise KbsError(
            f"has the keys of the cluster kbs-{binding.cluster_id}, whose hosts {', '.join(abridged(unknown))}"
            " were not reached and may still run it; nothing was changed",
            where=f"CERT_DIR ({settings.cert_dir})",
            details=["an empty cluster under the same CA would make their kubelets terminate every pod"],
            fix=f"kbs restore FILE brings that cluster back; for a new, empty cluster, {_USE_OWN_DIRECTORY}",
        )


def check_live_cluster(binding: Binding, settings: Settings, record: Record) -> None:
    """Refuse a CERT_DIR that kbs 0.1 gave to a second cluster after the one of `record`."""
    addresses = {name for member in record.members for name in (member.endpoint, member.address, member.dialed)}
    others = [host for host in binding.hosts if host.master and not (host.cleaned or host.endpoint in addresses)]
    if binding.cluster_id not in ("", record.cluster_id) and others:
        fix = f"{_USE_OWN_DIRECTORY}, then run kbs certs pull, and kbs certs rotate-ca to give this cluster its own CA"
        raise _create_foreign_error(replace(binding, hosts=tuple(others)), settings, fix)


def check_configured_hosts(vault: Vault, settings: Settings) -> None:
    """For commands that connect to nothing: refuse a config that names no host of CERT_DIR's cluster."""
    binding = read_binding(vault)
    endpoints = {host.endpoint for host in settings.hosts}
    if (
        settings.config_file
        and store.BINDING in vault.files
        and not any({h.endpoint, h.address} & endpoints for h in binding.hosts)
    ):
        fix = f"if that is this cluster, run kbs certs pull; otherwise {_USE_OWN_DIRECTORY}"
        raise _create_foreign_error(binding, settings, fix)


def _create_foreign_error(binding: Binding, settings: Settings, fix: str) -> KbsError:
    masters = ", ".join(abridged([host.endpoint for host in binding.hosts if host.master]))
    what = f"belongs to the cluster kbs-{binding.cluster_id} on {masters}, and two clusters must not share keys"
    return KbsError(f"{what}; nothing was changed", where=f"CERT_DIR ({settings.cert_dir})", fix=fix)
