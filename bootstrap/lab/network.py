"""A lab's network: a bridge in a namespace with no uplink, and a namespace for each host."""

from dataclasses import dataclass
from pathlib import Path

from bootstrap.lab import processes, programs

ADDRESS_PREFIX = "10.77.0."
GATEWAY = f"{ADDRESS_PREFIX}1"
MOST_HOSTS = 230
_FIRST_HOST = 11


def address(index: int) -> str:
    return f"{ADDRESS_PREFIX}{_FIRST_HOST + index}"


@dataclass(frozen=True)
class Namespace:
    name: str

    @property
    def path(self) -> Path:
        return Path("/run/netns", self.name)

    @property
    def enter(self) -> list[str]:
        # `ip netns exec` would remount /sys, which hides the cgroups.
        return ["nsenter", f"--net={self.path}", "--"]

    def create(self) -> None:
        programs.run("ip", "netns", "add", self.name)
        self.ip("link set lo up")

    def ip(self, *commands: str) -> None:
        programs.run("ip", "-n", self.name, "-batch", "-", stdin="\n".join(commands))

    def holds_this_process(self) -> bool:
        return self.path.exists() and self.path.samefile("/proc/self/ns/net")

    def delete(self) -> None:
        """Ends the processes in it too, since any of them would keep it alive."""
        if self.path.exists():
            processes.end(lambda: programs.run("ip", "netns", "pids", self.name, check=False), where=self.name)
            programs.run("ip", "netns", "del", self.name)


def create_switch(switch: Namespace) -> None:
    switch.create()
    switch.ip("link add br0 address 02:77:00:00:00:01 type bridge", f"addr add {GATEWAY}/24 dev br0", "link set br0 up")


def plug(switch: Namespace, host: Namespace, index: int) -> None:
    host.create()
    switch.ip(f"link add h{index} type veth peer name eth0 netns {host.name}", f"link set h{index} master br0 up")
    host.ip(
        # A fixed hardware address keeps the neighbours' ARP entries right after a power cut.
        f"link set eth0 address 02:77:00:00:00:{_FIRST_HOST + index:02x} up",
        f"addr add {address(index)}/24 dev eth0",
        f"route add default via {GATEWAY}",
    )


def unplug(switch: Namespace, index: int) -> None:
    programs.run("ip", "-n", switch.name, "link", "del", f"h{index}", check=False)
