"""The commands that kbs's scripts expect on every host, and the packages that provide them."""

from collections.abc import Collection

_COMMANDS_BY_PACKAGE = frozendict(
    {
        "coreutils": "base64 cat chmod chown cp cut date dd head id install ln mkdir mv od realpath rm sha256sum sleep"
        " sort stat sync tail tee timeout touch truncate uname wc",
        "findutils": "find",
        "glibc-common (libc-bin with apt)": "getent",
        "grep": "grep",
        "gzip": "gzip",
        "iproute (iproute2 with apt)": "ip ss",
        "kmod": "modprobe",
        "sed": "sed",
        "shadow-utils (passwd with apt)": "groupadd useradd",
        "systemd": "journalctl systemctl systemd-run systemd-socket-activate",
        "util-linux": "flock mountpoint nsenter setpriv",
        "util-linux (mount with apt)": "mount umount",
    }
)
PACKAGE_BY_COMMAND = frozendict(
    {**dict.fromkeys(commands.split(), package) for package, commands in _COMMANDS_BY_PACKAGE.items()}
)
# Without one of these, the probe would misreport the host.
PROBE_COMMANDS = ("cat", "ip", "realpath", "sha256sum", "ss", "stat", "systemctl", "uname")


def describe_missing_commands(commands: Collection[str]) -> tuple[str, str]:
    """Returns the error message and its fix."""
    packages = sorted({PACKAGE_BY_COMMAND.get(command, command) for command in commands})
    return f"lacks the commands {', '.join(sorted(commands))}", f"install or reinstall {', '.join(packages)}"
