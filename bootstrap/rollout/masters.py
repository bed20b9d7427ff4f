"""The reachable masters of a run, as a way to Kubernetes and etcd. None of them is special."""

from collections.abc import Callable, Mapping

from bootstrap.cluster.etcd import Etcdctl, Peer
from bootstrap.cluster.kubectl import ApiError, Kubectl
from bootstrap.errors import KbsError
from bootstrap.remote.fleet import ticks
from bootstrap.remote.shell import Shell
from bootstrap.rollout.plan import IF_GONE

API_SECONDS = 15
"""Enough for one API server to stop answering and another to take over."""


class Masters:
    def __init__(self, shells: Mapping[str, Shell]) -> None:
        self.shells = dict(shells)
        """By etcd name, the likeliest to answer first."""

    def ask[Answer](self, question: Callable[[Kubectl], Answer], seconds: float) -> Answer:
        """Tries one API server after another, until one answers or the time is up."""
        error = ApiError("no API server is running", fix="kbs up")
        for _ in ticks(seconds, 0.5):
            for name, shell in list(self.shells.items()):
                try:
                    answer = question(Kubectl(shell))
                except ApiError as refusal:
                    error = refusal
                else:
                    self.prefer(name)
                    return answer
        raise error

    def prefer(self, name: str) -> None:
        self.shells = {name: self.shells[name]} | self.shells

    def etcd(self, seconds: float, without: str = "") -> tuple[Etcdctl, list[Peer]]:
        """A member that is in touch with a quorum, and its list of members."""
        for _ in ticks(seconds, 0.5):
            for name, shell in list(self.shells.items()):
                if name != without and (peers := Etcdctl(shell).peers()):
                    return Etcdctl(shell), peers
        raise KbsError("etcd has no quorum", fix=f"kbs validate shows which members are down; {IF_GONE}")
