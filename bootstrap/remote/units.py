"""systemd units on a host: their state and their logs."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from bootstrap.remote.shell import Shell
from bootstrap.templates import script

# systemd's search path, in order of precedence.
UNIT_DIRECTORIES = (
    *("/etc/systemd/system.control", "/run/systemd/system.control", "/run/systemd/generator.early"),
    *("/etc/systemd/system", "/run/systemd/system", "/run/systemd/generator"),
    *("/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/run/systemd/generator.late"),
)
_TELLING = re.compile(r'^[EF]\d{4} |"level":"(error|fatal|panic)"|error|fatal|failed|unknown|alert|not defined', re.I)
_SOCKET = re.compile(r"(tcp|udp)\s*\S+\s+\d+\s+\d+\s+\S*:(\d{1,5})\s")


@dataclass(frozen=True)
class UnitState:
    state: str = "inactive (dead)"
    file: str = ""
    enabled: bool = False
    masked: bool = False
    busy: bool = False
    crashes: int = 0
    invocation: str = ""
    started_with: Mapping[str, str] = field(default_factory=dict)
    """The checksum of each input when the unit last started."""
    complaint: str = ""
    """What its health check said, if that failed."""

    @property
    def running(self) -> bool:
        return self.state.startswith("active") and not self.busy


@dataclass(frozen=True)
class Units:
    states: Mapping[str, UnitState] = field(default_factory=dict)
    listening: frozenset[tuple[str, int]] = frozenset()

    def __getitem__(self, name: str) -> UnitState:
        return self.states.get(name, UnitState())


def get_drop_in_directories(unit: str) -> list[str]:
    """The names of the directories whose drop-ins apply to the service `unit`, the most specific first."""
    prefixes = [unit[: match.end()] for match in re.finditer("-", unit)]
    return [*(f"{name}.service.d" for name in (unit, *reversed(prefixes))), "service.d"]


def sections(text: str) -> defaultdict[str, list[str]]:
    """Splits a script's answer at its `== name` lines."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    lines: list[str] = []
    for line in text.split("\n"):
        if line.startswith("== "):
            lines = found[line[3:]]
        else:
            lines.append(line)
    texts = {name: "\n".join(lines).strip("\n") for name, lines in found.items()}
    # Not splitlines(), which would also split a file's line at a form feed.
    return defaultdict(list, {name: text.split("\n") if text else [] for name, text in texts.items()})


def units_script(checks: Mapping[str, str]) -> str:
    """`checks` gives each unit's health command, or the empty string."""
    return script("host/units.sh", UNITS=list(checks), CHECKS=list(checks.values()))


def parse_units(answer: Mapping[str, list[str]]) -> Units:
    started: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for unit, digest, path in (line.split(" ", 2) for line in answer["started"] if line.count(" ") >= 2):
        started[unit][path] = digest
    complaints = {unit: _gist(said) for unit, _, said in (n.partition(" ") for n in answer["complaints"])}
    states = {}
    for block in filter(None, "\n".join(answer["units"]).split("\n\n")):
        shown = defaultdict(str, (line.partition("=")[::2] for line in block.splitlines()))
        name = shown["Id"].removesuffix(".service")
        states[name] = UnitState(
            state=f"{shown['ActiveState']} ({shown['SubState']})",
            file=shown["FragmentPath"],
            enabled=shown["UnitFileState"] == "enabled",
            masked=shown["LoadState"] == "masked",
            busy=shown["Job"] not in ("", "0"),
            crashes=int(shown["NRestarts"]) if shown["NRestarts"].isdecimal() else 0,
            invocation=shown["InvocationID"],
            started_with=started[name],
            complaint=complaints.get(name, ""),
        )
    sockets = filter(None, map(_SOCKET.match, answer["listening"]))
    return Units(states, frozenset((socket[1], int(socket[2])) for socket in sockets))


def _gist(said: str) -> str:
    """Kubernetes lists every part of a health check, and etcdctl logs JSON ahead of its error."""
    failed = re.findall(r"\[-]([\w/-]+) failed", said)
    return f"failing checks: {', '.join(failed)}" if failed else said.rpartition("} ")[2][:300] or "its check failed"


def read_units(shell: Shell, checks: Mapping[str, str]) -> Units:
    return parse_units(sections(shell.run(units_script(checks), doing="read the state of its units")))


def telling_lines(log: list[str]) -> list[str]:
    """The last lines of a log, after the last errors if those have scrolled out of them."""
    own = [line for line in log if line.strip() and ".service" not in line.partition(" ")[0]]
    errors = [line for line in own[:-3] if _TELLING.search(line)]
    return [line[:400] for line in list(dict.fromkeys([*reversed(log[-1:]), *reversed(errors[-2:] + own[-3:])]))[::-1]]


def last_log_lines(shell: Shell, unit: str, since: int = 0) -> list[str]:
    """The drop-ins of `unit` that kbs did not write, which can be why it fails; then its log since the time `since`."""
    answer = sections(shell.attempt(script("host/unit-log.sh", UNIT=unit, SINCE=since)).out)
    paths = [*line.split() for line in answer["drop-ins"]]
    # Those in service.d are the distribution's, for every service.
    foreign = [path for path in paths if not re.search(r"/service\.d/|/\d+-kbs-[^/]+$", path)]
    log = telling_lines(answer["log"][::-1])
    return [*(f"drop-in that kbs did not write: {path}" for path in foreign), *(f"log: {line}" for line in log)]
