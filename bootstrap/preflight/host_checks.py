"""The checks that need only one host's facts: those of its system and software, and the table of all."""

from collections.abc import Callable

from bootstrap.cluster import layout
from bootstrap.components.packages import missing_tools, packages_for
from bootstrap.preflight import network_checks, storage_checks
from bootstrap.preflight.remnants import check_remnants
from bootstrap.preflight.subject import OTHER_BUILDS, Findings, Subject
from bootstrap.release.catalog import ARCHITECTURES
from bootstrap.release.elf import architecture, needs
from bootstrap.release.versions import numbers
from bootstrap.remote.commands import describe_missing_commands

MASTER_MEMORY, NODE_MEMORY = 1600 << 20, 700 << 20
# Enterprise Linux 8's.
OLDEST_KERNEL, OLDEST_SYSTEMD = (4, 18), 239
MAX_CLOCK_SKEW_SECONDS = 60


def check_system(host: Subject) -> Findings:
    facts = host.facts
    if facts.arch not in ARCHITECTURES:
        yield f"its processor is {facts.arch}", f"use {' or '.join(ARCHITECTURES)} hosts"
    if facts.kernel_version < OLDEST_KERNEL or 0 < facts.systemd < OLDEST_SYSTEMD:
        name = f"{facts.os.get('PRETTY_NAME', 'its system')} (Linux {facts.kernel}, systemd {facts.systemd})"
        what = f"{name} is past its end of life, and cannot run Kubernetes {host.kubernetes}".strip()
        yield what, "reinstall it with CentOS Stream, Rocky, Alma or RHEL 9 or later"


def check_memory(host: Subject) -> Findings:
    needed = MASTER_MEMORY if host.member.master else NODE_MEMORY
    if host.new and host.facts.memory < needed:
        yield f"has {host.facts.memory >> 20} MiB of memory, and needs {needed >> 20} MiB", "add memory to the host"


def check_clock(host: Subject) -> Findings:
    if abs(ahead := host.facts.clock_ahead) > MAX_CLOCK_SKEW_SECONDS:
        what = f"its clock is {abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'} this machine's"
        yield what, "correct the wrong clock: timedatectl set-ntp true, or date --set where no NTP server is reachable"


def check_cgroups(host: Subject) -> Findings:
    if not host.facts.cgroup_v2 and host.kubernetes and numbers(host.kubernetes) >= (1, 35):
        fix = "boot it with systemd.unified_cgroup_hierarchy=1; or, to keep v1 while Kubernetes supports it, "
        fix += "add cgroups to SKIP_CHECKS"
        yield f"uses cgroup v1, on which the kubelet of Kubernetes {host.kubernetes} refuses to start by default", fix


def check_modules(host: Subject) -> Findings:
    needed = {module for component in host.components for module in component.modules}
    # Without modprobe, which `commands` reports, each module that is not loaded appears to be missing.
    if "modprobe" not in host.facts.missing_commands and (missing := sorted(needed & host.facts.missing_modules)):
        apt = "apt reinstall linux-image" if host.facts.os.get("ID") == "debian" else "apt install linux-modules-extra"
        command = "dnf install kernel-modules-extra" if "dnf" in host.facts.tools else apt
        fix = f"{command}-{host.facts.kernel}; if there is no such package, update the kernel and reboot"
        fix += "; in a container, load them on the machine that runs it"
        yield f"its running kernel lacks the modules {', '.join(missing)}", fix


def check_commands(host: Subject) -> Findings:
    missing = host.facts.missing_commands
    if not host.member.master:
        missing -= {"mountpoint", "setpriv"}
    if not host.member.master or layout.RECORD in host.facts.files:
        missing -= {"groupadd", "useradd"}
    if not host.facts.missing_modules:
        missing -= {"modprobe"}
    if missing:
        yield describe_missing_commands(missing)


def check_accounts(host: Subject) -> Findings:
    missing = sorted(host.facts.missing_accounts)
    if missing and any("haproxy" in component.tools for component in host.components):
        commands = {
            "group haproxy": "groupadd --system haproxy",
            "user haproxy": "useradd --system --gid haproxy --no-create-home --shell /sbin/nologin haproxy",
        }
        what = f"lacks the {' and the '.join(missing)}, which kbs-api-proxy runs as"
        yield what, "; ".join(commands[account] for account in missing)


def check_packages(host: Subject) -> Findings:
    if missing := " ".join(packages_for(missing_tools(host.components, host.settings, host.facts), host.facts)):
        if host.settings.bundle:
            yield f"lacks {missing}, and a bundle holds no system packages", f"install {missing} from your own media"
        elif not {"dnf", "apt-get"} & host.facts.tools:
            yield f"lacks {missing}, and has neither dnf nor apt", f"install {missing} with its package manager"


def check_binaries(host: Subject) -> Findings:
    facts, blobs, fix = host.facts, host.new_binaries, OTHER_BUILDS
    if wrong := [f"{b.name} ({arch or 'no Linux program'})" for b in blobs if (arch := architecture(b)) != facts.arch]:
        yield f"is {facts.arch}, and cannot run {', '.join(wrong)}", fix
    for blob in blobs:
        if facts.libc and (needed := needs(blob).glibc) and needed > numbers(facts.libc):
            yield f"{blob.name} needs glibc {'.'.join(map(str, needed))}, and the host has {facts.libc}", fix


# By the names that SKIP_CHECKS takes.
HOST_CHECKS: frozendict[str, Callable[[Subject], Findings]] = frozendict(
    {
        "system": check_system,
        "commands": check_commands,
        "leftovers": check_remnants,
        "ports": network_checks.check_ports,
        "memory": check_memory,
        "disk": storage_checks.check_disk,
        "mounts": storage_checks.check_mounts,
        "clock": check_clock,
        "cgroups": check_cgroups,
        "modules": check_modules,
        "ranges": network_checks.check_ranges,
        "subnet": network_checks.check_subnet,
        "resolver": network_checks.check_resolver,
        "localhost": network_checks.check_localhost,
        "forwarding": network_checks.check_forwarding,
        "packages": check_packages,
        "accounts": check_accounts,
        "binaries": check_binaries,
    }
)
