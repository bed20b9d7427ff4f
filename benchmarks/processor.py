"""The processor time that the machine has spent, and the part of it that went to Kubernetes itself."""

import os
import re
from contextlib import suppress
from pathlib import Path

_KUBERNETES = re.compile(r"\d+ \((?:etcd|kube-.*|kubelet|containerd.*|coredns)\) (.*)")


def spent() -> dict[str, float]:
    """In seconds. Only processes that still run count as Kubernetes's, so that figure errs low."""
    user, nice, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    own = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if found := _KUBERNETES.match(path.read_text()):
                own += sum(map(int, found[1].split()[11:13]))
    tick = os.sysconf("SC_CLK_TCK")
    return {"processor": (user + nice + system + hard + soft) / tick, "in Kubernetes": own / tick}
