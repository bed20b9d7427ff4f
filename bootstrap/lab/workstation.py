"""The operator's side of a lab: a home, an SSH agent, a config.env, and the environment that points to them."""

import os
import shutil
import signal
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from bootstrap import atomic, templates
from bootstrap.config.environment import DERIVED_LIST
from bootstrap.config.hosts import split_list
from bootstrap.config.schema import BY_NAME, OLD_NAMES
from bootstrap.lab import images, keys, network, programs
from bootstrap.lab.host import USER, Host
from bootstrap.lab.network import Namespace


class Workstation:
    def __init__(self, folder: Path) -> None:
        self.config = folder / "config.env"
        self.cert_dir = folder / "certs"
        self.home = folder / "home"
        self.key = self.home / ".ssh/id_ed25519"
        self.known_hosts = self.home / ".ssh/known_hosts"
        self._agent = folder / "agent"
        self._bin = folder / "bin"

    def create(self, switch: Namespace, release: Path) -> None:
        self.key.parent.mkdir(mode=0o700, parents=True)
        keys.generate(self.key)
        # In the lab's namespace, so that it ends with it.
        programs.run(*switch.enter, "ssh-agent", "-a", self._agent)
        programs.run("env", f"SSH_AUTH_SOCK={self._agent}", "ssh-add", self.key)
        self._bin.mkdir()
        (self._bin / "kubectl").symlink_to(release / "kubectl")
        # OpenSSH ignores $HOME, and would write lab hosts into the user's own known_hosts.
        settings = self.key.with_name("config")
        settings.write_text(f"User {USER}\nUserKnownHostsFile {self.known_hosts}\nIdentityFile {self.key}\n")
        for name in ("ssh", "scp"):
            wrapper = f'#!/bin/sh\nexec {shutil.which(name)} -F {settings} "$@"\n'
            atomic.write(self._bin / name, wrapper.encode(), 0o755)

    def trust(self, hosts: Sequence[Host]) -> None:
        self.known_hosts.write_text("".join(f"{host.address} {keys.public(host.key)}" for host in hosts))

    def write_config(self, masters: Sequence[Host], nodes: Sequence[Host], release: Path) -> None:
        lines = templates.assignments(
            MASTERS=" ".join(host.login for host in masters),
            NODES=" ".join(host.login for host in nodes),
            BINARIES_DIR=release,
            CERT_DIR=self.cert_dir,
            SSH_KNOWN_HOSTS=self.known_hosts,
            NETWORK_PLUGIN="routes",
            PAUSE_IMAGE=images.PAUSE,
            DNS_IMAGE=images.COREDNS,
            KUBE_ENABLE_CLUSTER_UI="false",
        )
        atomic.write(self.config, "".join(f"export {line}\n" for line in lines.splitlines()).encode())

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        # No proxy can be reached from a lab, and XDG's variables would lead out of its home.
        kept = {
            name: value
            for name, value in _remove_sourced_settings(inherited).items()
            if not name.lower().endswith("_proxy") and not name.startswith("XDG_")
        }
        # sudo resets PATH, which loses the folder that kbs is installed in.
        path = [str(self._bin), inherited.get("PATH", os.defpath), sysconfig.get_path("scripts")]
        return kept | {
            "HOME": str(self.home),
            "PATH": os.pathsep.join(path),
            "SSH_AUTH_SOCK": str(self._agent),
            "KUBECONFIG": str(self.cert_dir / "admin.kubeconfig"),
            "KBS_CONFIG": str(self.config),
        }


def _remove_sourced_settings(environment: Mapping[str, str]) -> Mapping[str, str]:
    """Returns `environment` without any kbs setting if a cluster's config.env was sourced into it.

    Its hosts, CERT_DIR and passwords must not reach a lab. Settings that come without such hosts are overrides.
    """
    masters = split_list(environment.get("MASTERS") or environment.get("MASTER", ""))
    hosts = (*masters, *split_list(environment.get("NODES", "")))
    has_other_hosts = any(network.ADDRESS_PREFIX not in host for host in hosts)
    if not (has_other_hosts or (masters and "NODES" in environment)):
        return environment
    names = BY_NAME.keys() | OLD_NAMES.keys() | {DERIVED_LIST}
    return {name: value for name, value in environment.items() if name not in names}


def become(argv: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replaces this process, so that input, signals and the exit status are the command's own."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(argv[0], list(argv), environment)
