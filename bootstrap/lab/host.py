"""One lab host: its disk, its power and its console."""

import json
import subprocess
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bootstrap import atomic
from bootstrap.errors import KbsError
from bootstrap.lab import cgroups, container, keys, mounts, network, programs
from bootstrap.lab.network import Namespace

USER = "centos"
_BOOT_SECONDS = 120
_LISTENING_ON_22 = ":0016 00000000:0000 0A"  # as /proc/net/tcp puts it


@dataclass(frozen=True)
class Host:
    index: int
    name: str
    folder: Path
    switch: Namespace
    runc: tuple[str, ...]

    @property
    def address(self) -> str:
        return network.address(self.index)

    @property
    def login(self) -> str:
        return f"{USER}@{self.address}"

    @property
    def key(self) -> Path:
        """Kept beside the disk, to outlast a wipe."""
        return self.folder / "host_key"

    @property
    def live_root(self) -> Path:
        return self._init() / "root"

    @property
    def _namespace(self) -> Namespace:
        """Its name also names the host's container and cgroup."""
        return Namespace(f"{self.switch.name}.{self.index}")

    @property
    def _disk(self) -> Path:
        return self.folder / "disk"

    def make_disk(self, rootfs: Path, user_key: Path) -> None:
        upper, work, root, var = (self._disk / name for name in ("upper", "work", "root", "var"))
        programs.run("mkdir", "-p", upper, work, root)
        programs.run("cp", "-a", rootfs / "var", var)
        programs.run(
            *("mount", "-t", "overlay", "overlay", "-o", f"lowerdir={rootfs},upperdir={upper},workdir={work}", root),
            fix=f"keep {self.folder} on a file system that overlayfs can write to, such as ext4 or XFS",
        )
        if not self.key.exists():
            keys.generate(self.key)
        for path, text, mode in (
            ("etc/hostname", f"{self.name}\n", 0o644),
            ("etc/hosts", f"127.0.0.1 localhost\n{self.address} {self.name}\n", 0o644),
            ("etc/machine-id", f"{uuid.uuid4().hex}\n", 0o444),
            ("etc/ssh/ssh_host_ed25519_key", self.key.read_text(), 0o600),
            ("etc/ssh/ssh_host_ed25519_key.pub", keys.public(self.key), 0o644),
            (f"home/{USER}/.ssh/authorized_keys", keys.public(user_key), 0o644),
        ):
            with atomic.replacing(root / path, mode, durable=False) as file:
                file.write(text.encode())
        programs.run("chown", f"--reference={root}/home/{USER}", root / f"home/{USER}/.ssh/authorized_keys")
        (self.folder / "config.json").write_text(json.dumps(container.spec(self.name, self._namespace, root, var)))

    def remove_disk(self) -> None:
        if mounts.below(self._disk / "root"):
            programs.run("umount", self._disk / "root", fix="close whatever is using it, then repeat the command")
        mounts.delete(self._disk)

    def power_on(self) -> None:
        """Returns once sshd listens."""
        if self._pid():
            return
        self.power_off()  # a host that shut itself down is still plugged in
        network.plug(self.switch, self._namespace, self.index)
        log = self.folder / "console.log"
        start = [*self.runc, "run", "--detach", "--bundle", str(self.folder), self._namespace.name]
        with log.open("w") as output:  # not a pipe, which the host would hold open
            subprocess.run(start, stdin=subprocess.DEVNULL, stdout=output, stderr=output, check=False)
        if not self._awaits_ssh():
            raise KbsError(
                "did not boot as far as sshd",
                where=self.name,
                details=programs.last_lines(log.read_text(errors="replace")),
                fix="see that the machine has memory and inotify instances to spare, or start fewer hosts",
            )

    def power_off(self) -> None:
        # The cable goes first: a real power cut gives peers no notice that their connections have ended.
        network.unplug(self.switch, self.index)
        programs.run(*self.runc, "kill", self._namespace.name, "KILL", check=False)
        cgroups.thaw(self._namespace.name)
        programs.run(*self.runc, "delete", "--force", self._namespace.name, check=False)
        self._namespace.delete()

    def console(self, command: Sequence[str], terminal: bool) -> list[str]:
        self._init()
        options = ["--tty", "--env", "TERM=xterm"] if terminal else []
        # runc's exec does not join the cgroup namespace by itself.
        return [*self.runc, "exec", *options, self._namespace.name, "nsenter", "-t1", "-C", "--", *command]

    def _pid(self) -> int:
        """Of the host's systemd, or 0 when it is off."""
        state = json.loads(programs.run(*self.runc, "state", self._namespace.name, check=False) or "{}")
        return int(state["pid"]) if state.get("status") == "running" else 0

    def _init(self) -> Path:
        if pid := self._pid():
            return Path(f"/proc/{pid}")
        raise KbsError(
            "is powered off", where=self.name, fix=f"kbs lab on {self.index}, with --name if the lab has one"
        )

    def _awaits_ssh(self) -> bool:
        sockets = Path(f"/proc/{self._pid()}/net/tcp")
        try:
            return programs.eventually(lambda: _LISTENING_ON_22 in sockets.read_text(), _BOOT_SECONDS)
        except OSError:  # it has stopped
            return False
