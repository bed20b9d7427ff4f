"""The jobs. Each makes one run of all its contenders, so that they meet the same slow spells of the machine."""

import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from benchmarks import kubeadm
from benchmarks.bench import KBS, Bench
from bootstrap.lab.firmware import firmware
from bootstrap.lab.network import GATEWAY
from bootstrap.release.blobs import describe, packed

# A cluster goes on starting for some seconds after it works.
CALM_SECONDS = 10


@dataclass(frozen=True)
class Job:
    run: Callable[[Bench], None]
    ratios: tuple[tuple[str, str], ...] = ()
    """Pairs of figures."""


def _kubeadm(bench: Bench, masters: int, nodes: int) -> None:
    if not (bench.scratch / "master.tar").exists():
        kubeadm.pack(bench.lab, bench.scratch)
    with bench.hosts(masters, nodes):
        bench.run(*kubeadm.command(bench.lab, bench.scratch, masters, nodes), name="kubeadm")


def _over_ssh(bench: Bench, indices: Iterable[int], command: str, joiner: str, name: str) -> None:
    calls = (f"ssh {bench.lab.address(index)} sudo {command}" for index in indices)
    bench.run("bash", "-ec", f"{joiner.join(calls)}; wait", name=name)


def three_hosts(bench: Bench) -> None:
    with bench.hosts(1, 2):
        bench.run(KBS, "up", name="up", work=True)
        bench.run(KBS, "validate", name="validate")
    _kubeadm(bench, 1, 2)


def six_hosts(bench: Bench) -> None:
    with bench.hosts(3, 3):
        bench.run(KBS, "up", name="up", work=True)
        bench.run(KBS, "validate", name="validate")
    _kubeadm(bench, 3, 3)


def live(bench: Bench) -> None:
    with bench.hosts(3, 3):
        bench.run(KBS, "up")
        time.sleep(CALM_SECONDS)
        for _ in range(3):
            _over_ssh(bench, range(6), "true", " & ", "ssh true")
            bench.run(KBS, "plan", name="plan")
            bench.run(KBS, "up", name="idle up")
        bench.note("commands per host in an idle up", bench.run(KBS, "up", "--verbose").count(": $ ") / 6)
        _over_ssh(bench, range(3), "systemctl restart kube-apiserver", "; ", "bare restarts")
        time.sleep(CALM_SECONDS)
        bench.run(KBS, "redeploy", "masters", "--set", "ADMISSION_CONTROL=AlwaysPullImages", name="redeploy")


def add_node(bench: Bench) -> None:
    for masters, nodes in ((1, 2), (3, 20)):
        with bench.hosts(masters, nodes, spare=1):
            bench.run(KBS, "up")
            time.sleep(CALM_SECONDS)
            _over_ssh(bench, range(masters + nodes + 1), "true", " & ", f"ssh true, {masters}+{nodes}")
            bench.configure(NODES=bench.logins(masters, masters + nodes + 1))
            bench.run(KBS, "up", name=f"to {masters}+{nodes}", work=True)


def large(bench: Bench) -> None:
    for masters, nodes in ((1, 4), (3, 47)):
        with bench.hosts(masters, nodes):
            bench.run(KBS, "up", name=(name := f"{masters}+{nodes}"), footprint=True, work=True)
            bench.note(f"{name} per host", bench.figures[name][-1] / (masters + nodes))


def preflight(bench: Bench) -> None:
    with bench.hosts(3, 197):
        for count in (50, 200):
            bench.configure(NODES=bench.logins(3, count))
            bench.run(KBS, "preflight", name=f"{count} hosts", footprint=True)
        bench.run(KBS, "preflight", "--set", "SSH_KEPT_CONNECTIONS=50", name="200 hosts, 50 kept", footprint=True)


def planning(bench: Bench) -> None:
    with bench.hosts(3, 1):
        bench.configure(FLANNEL_NET="10.128.0.0/12", SKIP_CHECKS="subnet")
        bench.run(KBS, "up")
        for count in (250, 1000):
            bench.note(f"{count} hosts", float(bench.run(sys.executable, "-m", "benchmarks.planning", count)))


def slow_link(bench: Bench) -> None:
    ports = {2200 + index: bench.lab.address(index) for index in range(11)}
    master, *nodes = (f"centos@{GATEWAY}:{port}" for port in ports)
    with bench.hosts(1, 10), bench.spawn(sys.executable, "-m", "benchmarks.slow_link", *ports.values()) as link:
        assert link.stdout
        link.stdout.readline()
        bench.configure(MASTERS=master, NODES=" ".join(nodes))
        bench.run(KBS, "up", "--accept-new-host-keys", name="up")
        bench.note("MB sent", int(link.communicate()[0]) / 1e6)
        installed = [*(bench.lab.root(0) / "opt").glob("*/bin/*"), *(bench.lab.release / "images").iterdir()]
        blobs = describe({str(path): path for path in installed}).values()
        bench.note("MB in one copy", sum(packed(blob, "zstd").stat().st_size for blob in blobs) / 1e6)


def commands(bench: Bench) -> None:
    for masters, nodes in ((1, 2), (3, 5)):
        with bench.hosts(masters, nodes):
            bench.run(KBS, "up")
            backup, report, last = bench.lab.home / "b.backup", bench.lab.home / "r.zip", masters + nodes - 1
            verbs = ["--help", "config", "preflight", "kubeconfig", "certs list", "certs pull", "certs renew"]
            verbs += [
                f"bundle {bench.lab.home}/b.bundle",
                f"report {report}",
                f"backup {backup}",
                f"restore {backup} --yes",
            ]
            verbs += [f"remove {bench.lab.address(last)} --yes", "down --yes"]
            for words in map(str.split, verbs):
                if words[0] == "remove":
                    bench.configure(NODES=bench.logins(masters, last))
                verb = " ".join(words[: 2 if words[0] == "certs" else 1])
                bench.run(KBS, *words, name=f"{verb}, {masters}+{nodes}")


def upkeep(bench: Bench) -> None:
    for masters, nodes in ((1, 2), (3, 5)):
        with bench.hosts(masters, nodes):
            bench.run(KBS, "up", "--set", f"BINARIES_DIR={bench.lab.old_release}")
            size = f"{masters}+{nodes}"
            bench.run(KBS, "upgrade", "--yes", name=f"upgrade, {size}")
            bench.run(KBS, "certs", "rotate-ca", "--yes", name=f"certs rotate-ca, {size}")
            with firmware(bench.lab, range(masters + nodes)):
                bench.run(KBS, "reboot", "--yes", name=f"reboot, {size}")


JOBS = {
    "three-hosts": Job(three_hosts, (("kubeadm", "up"), ("validate", "kubeadm"))),
    "six-hosts": Job(six_hosts, (("kubeadm", "up"), ("validate", "kubeadm"))),
    "live": Job(live, (("plan", "ssh true"), ("idle up", "ssh true"), ("redeploy", "bare restarts"))),
    "add-node": Job(add_node, (("to 3+20", "to 1+2"),)),
    "large": Job(large, (("3+47 per host", "1+4 per host"),)),
    "preflight": Job(preflight, (("200 hosts", "50 hosts"),)),
    "planning": Job(planning, (("1000 hosts", "250 hosts"),)),
    "slow-link": Job(slow_link, (("MB sent", "MB in one copy"),)),
    "commands": Job(commands),
    "upkeep": Job(upkeep),
}
