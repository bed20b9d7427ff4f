"""How the user's own `ssh` would reach a host, as `ssh -G` tells it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_state_path

from bootstrap.errors import KbsError
from bootstrap.remote.openssh import run_openssh
from bootstrap.remote.ssh_syntax import expand_path, expand_tilde, expand_tokens, split_arguments

DEFAULT_CONNECT_TIMEOUT_SECONDS = 10

# Options that paramiko has no counterpart for, with the values that ask nothing of it.
_NOT_HONOURED = {
    "PKCS11Provider": ("none",),
    "HostbasedAuthentication": ("no",),
    "BindAddress": (),
    "BindInterface": (),
    "ProxyUseFdpass": ("no",),
    "CertificateFile": ("none",),
    "VerifyHostKeyDNS": ("false", "no"),
}
_METHODS = {
    "publickey": "pubkeyauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
    "password": "passwordauthentication",
}
_ALGORITHMS = {"ciphers": "ciphers", "digests": "macs", "kex": "kexalgorithms", "key_types": "hostkeyalgorithms"}
# `ssh -G` expands ControlPath, which kbs does not use, so that option returns the values of these tokens.
_LOCAL_TOKENS = "CiLlud"
_DESTINATION = re.compile(r"(?:ssh://)?(?:(?P<user>.*)@)?\[?(?P<host>(?<=\[)[^]]*|[^:/]*)]?(?::(?P<port>\w+))?/?")


@dataclass(frozen=True)
class HostKeyOptions:
    name: str
    """The host's name in known_hosts."""
    name_without_port: str
    """The name that ssh falls back to, and that a host certificate must have as a principal."""
    files: tuple[Path, ...]
    output_file: Path
    """The one of `files` that new keys are added to."""
    command: tuple[str, ...]
    """The arguments of KnownHostsCommand, not yet expanded."""
    revocation_files: tuple[Path, ...]
    accept_new: bool
    hash_new: bool
    check_address: bool


@dataclass(frozen=True)
class Route:
    label: str
    hostname: str
    user: str
    port: int
    tokens: Mapping[str, str]
    """The value of each `%` token, by its letter."""
    host_keys: HostKeyOptions
    algorithms: Mapping[str, frozenset[str]]
    """Those allowed, under paramiko's name for each kind."""
    methods: tuple[str, ...]
    """Ways to log in, in order."""
    identity_files: tuple[Path, ...]
    identities_only: bool
    agent: str
    """The path of the agent's socket; empty for no agent."""
    connect_timeout: int
    jumps: tuple[str, ...]
    proxy_command: str
    not_honoured: tuple[str, ...]


class _Options:
    """The output of `ssh -G` for `host`, and the `config_files` that ssh read to produce it."""

    def __init__(self, host: str, output: str, config_files: Sequence[Path]) -> None:
        self._config_files = config_files
        self.values: defaultdict[str, list[str]] = defaultdict(list)
        for line in output.split("\n"):
            name, _, value = line.partition(" ")
            self.values[name].append(value)
        self.tokens = {
            **dict(zip(_LOCAL_TOKENS, self["controlpath"].split("|", len(_LOCAL_TOKENS) - 1), strict=True)),
            "h": self["hostname"],
            "j": _parse_destination(self["proxyjump"].rpartition(",")[2])[1],
            "k": self["hostkeyalias"] or host,
            "n": host,
            "p": self["port"],
            "r": self["user"],
        }

    def __getitem__(self, name: str) -> str:
        return next(iter(self.values[name]), "")

    def get_paths(self, option: str) -> tuple[Path, ...]:
        """Returns the paths of a list option.

        `ssh -G` joins them with spaces and no quotes, so the boundaries come from the config line that has this value.
        """
        value = self[option.lower()]
        if value.lower() in ("", "none"):
            return ()
        candidates = self._read_lists(option) if " " in value else [(value,)]
        matches = {paths for paths in candidates if " ".join(paths) == value}
        # The built-in defaults are FILE and FILE2.
        if not matches and (default := re.fullmatch(r"(.+known_hosts) (\1[2])", value)):
            matches = {(default[1], default[2])}
        if len(matches) != 1:
            what = f"cannot determine which files {option} names in your ssh config: {value}"
            raise KbsError(what, fix=f"quote its paths in the same way in every {option} line, or use no spaces")
        return tuple(Path(expand_tilde(path)) for path in matches.pop())

    def _read_lists(self, option: str) -> Iterator[tuple[str, ...]]:
        """Yields the arguments of every `option` line, as written and expanded: which is printed varies by version."""
        for path in self._config_files:
            with suppress(OSError):
                lines = re.findall(rf'^\s*"?{option}"?[ \t=]+(.*)', os.fsdecode(path.read_bytes()), re.I | re.M)
                for line in lines:
                    # A line for another host may need a variable that is not set.
                    with suppress(ValueError):
                        yield (arguments := tuple(split_arguments(line.rstrip(), allow_comment=True)))
                        yield tuple(expand_path(argument, self.tokens) for argument in arguments)


def resolve(destination: str, config: Path | None, known_hosts: Path | None) -> Route:
    """Resolves `destination`, which is `[user@]host[:port]` or an ssh:// URI.

    `config` and `known_hosts` replace the user's own files.
    """
    user, host, port = _parse_destination(destination)
    arguments = [*(["-F", str(config)] if config else []), *(["-p", port] if port else [])]
    arguments += ["-o", "ControlPath=" + "|".join(f"%{letter}" for letter in _LOCAL_TOKENS)]
    result = run_openssh("ssh", "-G", "-v", *arguments, "--", f"{user}@{host}" if user else host)
    if result.returncode:
        details = [line for line in result.stderr.splitlines() if not line.startswith(("debug", "OpenSSH_"))]
        raise KbsError("ssh cannot read your ssh config", details=details, fix="correct the line that it names")
    # ssh's log has octal escapes for bytes outside ASCII.
    logged = re.findall(r"^debug1: Reading configuration data (.*)", result.stderr, re.M)
    files = [Path(os.fsdecode(os.fsencode(name).decode("unicode_escape").encode("latin-1"))) for name in logged]
    try:
        return _build_route(
            destination, _Options(host, result.stdout, [config, *files] if config else files), known_hosts
        )
    except ValueError as error:
        what = f"your ssh config has a value that ssh cannot expand: {error}"
        raise KbsError(what, where=destination, fix="correct that value in your ssh config") from None


def _parse_destination(destination: str) -> tuple[str, str, str]:
    """Returns the user, the host and the port; each may be empty."""
    if not (match := _DESTINATION.fullmatch(destination)):
        raise KbsError(f"{destination!r} is not [user@]host[:port]", fix="correct ProxyJump in your ssh config")
    return match["user"] or "", match["host"], match["port"] or ""


def _build_route(label: str, options: _Options, known_hosts: Path | None) -> Route:
    preferred = options["preferredauthentications"]
    methods = preferred.split(",") if preferred else _METHODS
    identity_files = [path for path in options.values["identityfile"] if path.lower() != "none"]
    timeout = options["connecttimeout"]
    return Route(
        label=label,
        hostname=options["hostname"],
        user=options["user"],
        port=int(options["port"]),
        tokens=options.tokens,
        host_keys=_build_host_key_options(options, known_hosts),
        algorithms={kind: frozenset(options[name].split(",")) for kind, name in _ALGORITHMS.items()},
        methods=tuple(name for name in methods if name in _METHODS and options[_METHODS[name]] not in ("no", "false")),
        identity_files=tuple(Path(expand_path(path, options.tokens)) for path in identity_files),
        identities_only=options["identitiesonly"] == "yes",
        agent=_get_agent_path(options["identityagent"]),
        connect_timeout=DEFAULT_CONNECT_TIMEOUT_SECONDS if timeout in ("none", "0") else int(timeout),
        jumps=_get_jumps(options),
        proxy_command=_expand_proxy_option(options, "proxycommand"),
        not_honoured=tuple(name for name, idle in _NOT_HONOURED.items() if set(options.values[name.lower()]) - {*idle}),
    )


def _build_host_key_options(options: _Options, known_hosts: Path | None) -> HostKeyOptions:
    user_files = (known_hosts,) if known_hosts else options.get_paths("UserKnownHostsFile")
    global_files = () if known_hosts else options.get_paths("GlobalKnownHostsFile")
    # With `none` or /dev/null no key would be recorded, and so no change of key could be detected.
    discards_keys = not user_files or user_files[0].is_char_device()
    output_file = user_state_path("kbs") / "known_hosts" if discards_keys else user_files[0]
    hostname, port, alias, command = (options[key] for key in ("hostname", "port", "hostkeyalias", "knownhostscommand"))
    return HostKeyOptions(
        name=alias or format_host_name(hostname, int(port)),
        name_without_port=alias or hostname,
        files=tuple(dict.fromkeys((*user_files, *global_files, output_file))),
        output_file=output_file,
        command=() if command == "none" else tuple(split_arguments(command)),
        revocation_files=options.get_paths("RevokedHostKeys"),
        accept_new=bool(user_files) and options["stricthostkeychecking"] in ("accept-new", "false", "no"),
        hash_new=options["hashknownhosts"] == "yes",
        check_address=options["checkhostip"] == "yes",
    )


def format_host_name(host: str, port: int) -> str:
    """Returns the form in which known_hosts lists `host`."""
    return host if port == 22 else f"[{host}]:{port}"


def _get_agent_path(value: str) -> str:
    """`value` is IdentityAgent, in which `ssh -G` has already expanded the tokens and `${NAME}`."""
    if value in ("", "SSH_AUTH_SOCK") or value.startswith("$"):
        return os.environ.get(value.removeprefix("$") or "SSH_AUTH_SOCK", "")
    return "" if value == "none" else expand_tilde(value)


def _expand_proxy_option(options: _Options, name: str) -> str:
    value = "" if options[name] == "none" else options[name]
    return expand_tokens(value, {letter: options.tokens[letter] for letter in "hknpr"}, environment=False)


def _get_jumps(options: _Options) -> tuple[str, ...]:
    # ssh turns ProxyJump into a ProxyCommand, so a shell removes its quotes and expands its variables.
    value = os.path.expandvars("".join(split_arguments(_expand_proxy_option(options, "proxyjump"))))
    # `ssh -G` puts brackets around IPv4 addresses too.
    return tuple(filter(None, re.sub(r"\[([\d.]+)]", r"\1", value).split(",")))
