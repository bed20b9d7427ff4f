"""The kernel modules, sysctls and /etc/hosts entry that Kubernetes needs."""

import re
from collections.abc import Iterable

from bootstrap.cluster import layout
from bootstrap.components.model import Component, File, Site, text_file
from bootstrap.components.storage import build_mount_order
from bootstrap.pki.vault import Vault
from bootstrap.remote.facts import Facts
from bootstrap.templates import script

SYSCTLS = ("net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables")
HOSTS_FILE = "/etc/hosts"
LOCALHOST_ENTRY = "127.0.0.1 localhost # added by kbs"
# Valid for both Python and bash.
_LOCALHOST_PATTERN = "^[ \t]*127\\.[0-9.]+[ \t]([^#]*[ \t])?localhost([ \t\r#]|$)"


def get_localhost_entries(facts: Facts) -> list[str]:
    """The lines of /etc/hosts that map localhost to an IPv4 loopback address."""
    lines = facts.files.get(HOSTS_FILE, "").split("\n")
    return [line for line in lines if "localhost" in line and re.match(_LOCALHOST_PATTERN, line)]


def build_localhost_script(hosts_file: str = HOSTS_FILE) -> str:
    return script("kbs-host/localhost.sh", HOSTS_FILE=hosts_file, ENTRY=LOCALHOST_ENTRY, PATTERN=_LOCALHOST_PATTERN)


class HostSetup(Component):
    name = "kbs-host"
    # The API server does not become ready until localhost resolves.
    stage = "first"
    modules = ("overlay", "br_netfilter", "nf_conntrack")
    check = "".join(f"[[ $(</proc/sys/{name.replace('.', '/')}) == 1 ]] || exit\n" for name in SYSCTLS)
    check += f"set -- check\n{build_localhost_script()}"

    def files(self, site: Site, vault: Vault) -> Iterable[File]:
        text = script("kbs-host/prepare.sh", SYSCTLS=SYSCTLS)
        # kbs's own entry does not count: the script stays, for hosts that regenerate the file at boot.
        if set(get_localhost_entries(site.facts)) <= {LOCALHOST_ENTRY}:
            path = f"{layout.CFG}/kbs-host-localhost.sh"
            yield text_file(path, build_localhost_script())
            text += f"bash {path} add\n"
        yield text_file(f"{layout.CFG}/kbs-host.sh", text)
        # Without this, a later `sysctl --system` could turn forwarding off again.
        yield text_file("/etc/sysctl.d/99-zz-kbs.conf", "".join(f"-{name} = 1\n" for name in SYSCTLS), 0o644, live=True)
        yield build_mount_order(site, self)
