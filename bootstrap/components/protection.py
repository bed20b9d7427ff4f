"""Makes room for Kubernetes in a host's firewalld, SELinux and NetworkManager, all of which stay on."""

from collections.abc import Iterable
from functools import cache

from bootstrap.cluster import layout
from bootstrap.components.model import Component, File, Port, Site, text_file
from bootstrap.config.settings import Settings
from bootstrap.pki.vault import Vault
from bootstrap.remote import relay
from bootstrap.remote.facts import Facts
from bootstrap.templates import render, script

CONTAINER_POLICY = "/usr/share/selinux/packages/container.pp.bz2"
_FIREWALLD = "/etc/firewalld"


class Protection(Component):
    name = "kbs-protection"
    stage = "first"
    reloads = True
    optional_tools = ("firewall-cmd", "nmcli", "semanage", CONTAINER_POLICY)

    def tools_at(self, settings: Settings, facts: Facts) -> tuple[str, ...]:
        return ("semanage", CONTAINER_POLICY) if facts.selinux else ()

    def files(self, site: Site, vault: Vault) -> Iterable[File]:
        values = {"SELINUX": site.facts.selinux, "PROXY": site.cluster.highly_available}
        labels = (
            ["kbs-protection/label-cni.sh"] if site.facts.selinux and site.settings.network_plugin == "none" else []
        )
        apply = script("kbs-protection/apply.sh", *labels, **values, STORAGE=site.settings.runtime.data_root)
        yield text_file(f"{layout.CFG}/kbs-protection.sh", apply)
        # Also while firewalld is off, so that turning it on later breaks nothing.
        if "firewall-cmd" in site.facts.tools:
            yield from self._firewalld(site)
        if "nmcli" in site.facts.tools:
            yield text_file("/etc/NetworkManager/conf.d/99-kbs.conf", site.render("kbs-protection/links.conf"), 0o644)

    def _firewalld(self, site: Site) -> Iterable[File]:
        """Policies and sets of our own, so that the user's zones are never edited."""
        masters = tuple(master.address for master in site.cluster.masters if site.member.master)
        for name, addresses in (("hosts", site.cluster.addresses), ("masters", masters)):
            yield _address_set(name, addresses)
        ports = [*component.get_ports(site.settings) for component in site.components]
        ports.append(Port(relay.PORT, "hosts"))
        for name in ("input", "forward"):
            policy = site.render(f"kbs-protection/{name}.xml", ports=ports)
            yield text_file(f"{_FIREWALLD}/policies/kbs-{name}.xml", policy, 0o644)


@cache
def _address_set(name: str, addresses: tuple[str, ...]) -> File:
    content = render("kbs-protection/ipset.xml", addresses=addresses)
    return text_file(f"{_FIREWALLD}/ipsets/kbs-{name}.xml", content, 0o644)
