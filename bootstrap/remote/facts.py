"""What a host is and has: one probe, and a pure parser for its answer."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Interface, IPv4Network

from bootstrap.errors import KbsError
from bootstrap.remote.commands import PROBE_COMMANDS, describe_missing_commands
from bootstrap.remote.filesystems import Filesystem, parse_filesystems
from bootstrap.remote.shell import Shell
from bootstrap.remote.units import UNIT_DIRECTORIES, Units, get_drop_in_directories, parse_units, sections, units_script
from bootstrap.templates import script

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_CAP_SYS_RESOURCE = 1 << 24
_SELINUX = "/sys/fs/selinux/enforce"
_CGROUP_V2 = "/sys/fs/cgroup/cgroup.controllers"


@dataclass(frozen=True)
class Questions:
    """What to look for. Paths may be patterns."""

    checks: Mapping[str, str]
    tools: Sequence[str] = ()
    modules: Sequence[str] = ()
    paths: Sequence[str] = ()
    read: Sequence[str] = ()
    commands: Sequence[str] = ()
    directories: Sequence[str] = ()
    """For `Facts.filesystems`. If this is empty, no file system is probed."""
    mounted_paths: Sequence[str] = ()
    """For `Facts.unmounted`."""
    containerd_root: str = "/var/lib/containerd"
    """Probed along with both `directories` and `mounted_paths`."""
    needs_haproxy: bool = True
    """If False, HAProxy is probed only on a host that has kbs-api-proxy already."""
    foreign_units: Sequence[str] = ()
    """Services of other installers. If this is empty, no conflict with other software is probed."""


@dataclass(frozen=True)
class Address:
    link: str
    interface: IPv4Interface
    mtu: int = 1500


@dataclass(frozen=True)
class HostRoute:
    network: IPv4Network
    link: str
    """Empty for a route that discards packets."""
    text: str


@dataclass(frozen=True)
class Facts:
    hostname: str
    addresses: tuple[Address, ...]
    ssh_address: str = ""
    """The host's own end of the SSH connection."""
    dialed: str = ""
    """The name or address at which the operator reaches it."""
    links: frozenset[str] = frozenset()
    routes: tuple[HostRoute, ...] = ()
    arch: str = "amd64"
    kernel: str = ""
    libc: str = ""
    systemd: int = 0
    haproxy_version: tuple[int, ...] = ()
    """Major and minor. Empty if HAProxy is not installed, or not needed."""
    os: Mapping[str, str] = field(default_factory=dict)
    machine_id: str = ""
    clock_ahead: float = 0
    memory: int = 0
    filesystems: Mapping[str, Filesystem] = field(default_factory=dict)
    """By directory."""
    unmounted: tuple[str, ...] = ()
    """Configured mount points for kbs's paths that are not mounted. Files there may only appear to be missing."""
    read_only: frozenset[str] = frozenset()
    """Files that kbs may have to edit, and cannot."""
    cgroup_v2: bool = True
    selinux: bool = False
    """Enforcing or permissive: labels must be right in both, so that `setenforce` breaks nothing."""
    firewalld_runs: bool = False
    forward_chains: Mapping[str, str] = field(default_factory=dict)
    """The text of other software's nftables chains on the forward hook, by "FAMILY TABLE CHAIN"."""
    missing_modules: frozenset[str] = frozenset()
    missing_commands: frozenset[str] = frozenset()
    missing_accounts: frozenset[str] = frozenset()
    """Each is "user NAME" or "group NAME"."""
    missing_references: frozenset[str] = frozenset()
    """Paths and units that a drop-in refers to, and that do not exist."""
    foreign_units: frozenset[str] = frozenset()
    """The active ones. Like `in_use`, it is probed only on hosts that belong to no cluster."""
    in_use: frozenset[str] = frozenset()
    """containerd's socket and database, if a process holds them."""
    may_raise_limits: bool = True
    """False in system containers, which can neither lower OOM scores nor resize kernel tables."""
    tools: frozenset[str] = frozenset()
    present: frozenset[str] = frozenset()
    files: Mapping[str, str] = field(default_factory=dict)
    """The text of `Questions.read`, and of the units' drop-ins. It may contain secrets."""
    installed: Mapping[str, str] = field(default_factory=dict)
    """The checksum of each file as kbs last wrote it."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """The checksums of those files now."""
    modes: Mapping[str, int] = field(default_factory=dict)
    units: Units = field(default_factory=Units)

    @property
    def kernel_version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.kernel)[:2]))

    @property
    def ip_addresses(self) -> set[str]:
        return {str(own.interface.ip) for own in self.addresses}

    def link_with(self, address: str) -> Address:
        return next(own for own in self.addresses if str(own.interface.ip) == address)


def probe(shell: Shell, questions: Questions) -> Facts:
    asked_at = time.time()
    answer = shell.run(build_probe_script(questions), doing="probe the host")
    try:
        return parse(answer, shell.route.hostname, (asked_at, time.time()))
    except KbsError as error:
        raise KbsError(error.what, where=shell.label, fix=error.fix) from None


def build_probe_script(questions: Questions) -> str:
    names = ("digests", "manifest", "mounts", "probe-filesystems", "probe-conflicts", "probe")
    text = script(
        *(f"host/{name}.sh" for name in names),
        PROBE_COMMANDS=PROBE_COMMANDS,
        COMMANDS=sorted({*PROBE_COMMANDS, *questions.commands}),
        TOOLS=questions.tools,
        MODULES=questions.modules,
        PATHS=[_CGROUP_V2, _SELINUX, *questions.paths],
        READ=questions.read,
        DIRECTORIES=[*questions.directories, questions.containerd_root] if questions.directories else [],
        MOUNTED_PATHS=[*questions.mounted_paths, questions.containerd_root],
        CONTAINERD_ROOT=questions.containerd_root,
        UNIT_DIRECTORIES=UNIT_DIRECTORIES if questions.foreign_units else (),
        DROP_IN_DIRECTORIES=sorted({*get_drop_in_directories(unit) for unit in questions.checks}),
        NEEDS_HAPROXY=questions.needs_haproxy,
        FOREIGN_UNITS=questions.foreign_units,
    )
    return text + units_script(questions.checks)


def parse(text: str, dialed: str, between: tuple[float, float]) -> Facts:
    """Skips malformed lines. Raises only if the host lacks what the probe itself needs."""
    answer = sections(text)
    if "no-systemd" in answer:
        raise KbsError("was not booted with systemd", fix="use a host whose init system is systemd")
    if set(PROBE_COMMANDS) & set(answer["missing-commands"]):
        what, fix = describe_missing_commands(answer["missing-commands"])
        raise KbsError(what, fix=fix)

    def search(section: str, pattern: str, default: str = "") -> str:
        match = re.search(pattern, "\n".join(answer[section]), re.MULTILINE)
        return match[1] if match else default

    def by_path(section: str, pattern: str = r"\w+") -> dict[str, str]:
        return {match[2]: match[1] for line in answer[section] if (match := re.fullmatch(f"({pattern}) (/.+)", line))}

    def by_prefix(prefix: str) -> dict[str, list[str]]:
        return {name.removeprefix(prefix): lines for name, lines in answer.items() if name.startswith(prefix)}

    hostname, kernel, machine = f"  {' '.join(answer['uname'])}".rsplit(" ", 2)
    mtus = dict(re.findall(r"^\d+: ([^:@]+)\S* .* mtu (\d+)", "\n".join(answer["links"]), re.MULTILINE))
    clock = int(search("clock", r"^(-?\d+)", "0")) + 0.5
    return Facts(
        hostname=hostname.strip(),
        addresses=tuple(_parse_addresses(answer["addresses"], mtus)),
        ssh_address="".join(" ".join(answer["ssh"]).split()[2:3]),
        dialed=dialed,
        links=frozenset(mtus),
        routes=tuple(_parse_routes(answer["routes"])),
        arch=_ARCHITECTURES.get(machine, machine),
        kernel=kernel,
        libc=search("libc", r"^glibc (\d+\.\d+)"),
        systemd=int(search("systemd", r"(\d+)", "0")),
        haproxy_version=tuple(map(int, re.findall(r"\d+", search("haproxy", r"^HA-?Proxy version (\d+\.\d+)")))),
        os={name: value.strip("\"'") for name, _, value in (line.partition("=") for line in answer["os"])},
        # Not "uninitialized", which several hosts may have.
        machine_id=search("machine-id", r"^ ?([0-9a-f]+)$"),
        clock_ahead=clock - min(max(clock, between[0]), between[1]),
        memory=int(search("memory", r"^MemTotal:\s+(\d+)", "0")) * 1024,
        filesystems=parse_filesystems(answer),
        unmounted=tuple(answer["unmounted"]),
        read_only=frozenset(answer["read-only"]),
        cgroup_v2=_CGROUP_V2 in answer["present"],
        selinux=_SELINUX in answer["present"],
        firewalld_runs=answer["firewalld"] == ["active"],
        forward_chains={name: "\n".join(lines) for name, lines in by_prefix("forward-chain ").items()},
        missing_modules=frozenset(answer["missing-modules"]),
        missing_commands=frozenset(answer["missing-commands"]),
        missing_accounts=frozenset(answer["missing-accounts"]),
        missing_references=frozenset(answer["missing-references"]),
        foreign_units=frozenset(line.split(".service")[0].strip() for line in answer["foreign-units"]),
        in_use=frozenset(answer["in-use"]),
        may_raise_limits=bool(int(search("init", r"^CapBnd:\s+([0-9a-f]+)", "0"), 16) & _CAP_SYS_RESOURCE),
        tools=frozenset(answer["tools"]),
        present=frozenset(answer["present"]),
        installed=by_path("installed"),
        digests=by_path("digests"),
        modes={path: int(mode, 8) for path, mode in by_path("modes", "[0-7]+").items()},
        units=parse_units(answer),
        files={path: "".join(f"{line[1:]}\n" for line in lines) for path, lines in by_prefix("file ").items()},
    )


def _parse_addresses(lines: Iterable[str], mtus: Mapping[str, str]) -> Iterator[Address]:
    for line in lines:
        if match := re.match(r"\d+: (\S+)\s+inet (\S+)", line):
            with suppress(ValueError):
                yield Address(match[1], IPv4Interface(match[2]), int(mtus.get(match[1], 1500)))


def _parse_routes(lines: Iterable[str]) -> Iterator[HostRoute]:
    for line in lines:
        routed = re.match(r"(default|[\d./]+) (?:.*? )??dev (\S+)", line)
        if match := routed or re.match(r"(?:blackhole|unreachable|prohibit) ([\d./]+)()", line):
            with suppress(ValueError):
                yield HostRoute(IPv4Network(match[1].replace("default", "0.0.0.0/0")), match[2], line.strip())
