"""`kbs report`: what a bug report needs, with no secret in it."""

import json
import threading
from collections.abc import Iterator, Sequence
from dataclasses import asdict, is_dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from bootstrap import own_zip
from bootstrap.cluster.etcd import Etcdctl
from bootstrap.cluster.kubectl import Kubectl
from bootstrap.components.catalog import COMPONENTS, ETCD
from bootstrap.config.entries import Entry
from bootstrap.errors import KbsError
from bootstrap.redact import redact
from bootstrap.remote.shell import Shell
from bootstrap.remote.transfer import read_files
from bootstrap.workflows.certs import WITH_CERTIFICATES, inventory
from bootstrap.workflows.survey import Run, Survey, serves_api, survey

HEADER = "kbs-report.json"
LOG_LINES = 2000
# Named one by one, so that a file which holds a secret is left out unless someone decides otherwise.
_CONFIGS = (
    ".service",
    ".timer",
    ".kubeconfig",
    "kubelet-config.yaml",
    "haproxy.cfg",
    ".conflist",
    "kbs-network.sh",
    ".nft",
)
# Pods are only listed: their environment may hold anything.
_QUERIES = {
    "nodes.json": ("get", "nodes", "--output=json"),
    "pods.txt": ("get", "pods", "--all-namespaces", "--output=wide"),
    "kube-system.txt": (
        "get",
        "deployments,services,endpointslices,leases,poddisruptionbudgets",
        "--namespace=kube-system",
    ),
    "events.txt": ("get", "events", "--namespace=kube-system"),
    "readyz.txt": ("get", "--raw=/readyz?verbose"),
}

Parts = Iterator[tuple[str, str]]


def report(run: Run, entries: Sequence[Entry], path: Path) -> None:
    """Takes whatever there is, since it is wanted most where least works."""
    own_zip.check_replaceable(path, HEADER, "report")
    known = [run.settings.ssh_password or "", run.settings.sudo_password or ""]
    with survey(run, run.settings.hosts, questions=WITH_CERTIFICATES) as found, own_zip.writing(path) as archive:
        archive.writestr(HEADER, _json({"kbs": version("kube-bootstrap"), "made": datetime.now(UTC)}))
        parts = [
            ("settings.txt", "".join(f"{entry.name}={entry.value}\n" for entry in entries)),
            ("unreachable.txt", "".join(f"{error}\n" for error in found.missed.values())),
            ("certificates.json", _json([asdict(listed) for listed in inventory(found)])),
            *[("record.json", record.dumps().decode()) for record in [found.record] if record],
        ]
        mutex = threading.Lock()

        def add(name: str, text: str) -> None:
            with mutex:
                archive.writestr(name, redact(text, known))

        for part in parts:
            add(*part)
        asked = next((e for e, facts in found.facts.items() if serves_api(facts)), None)

        def gather(endpoint: str) -> None:
            try:
                for part in _host(found, endpoint, ask_api=endpoint == asked):
                    add(*part)
            except KbsError as error:
                add(f"hosts/{endpoint}/error.txt", str(error))
            found.fleet.shells[endpoint].say("is in the report", done=True)

        found.fleet.each(gather, list(found.facts))


def _host(found: Survey, endpoint: str, ask_api: bool) -> Parts:
    shell, facts, folder = found.fleet.shells[endpoint], found.facts[endpoint], f"hosts/{endpoint.replace(':', '_')}"
    yield f"{folder}/facts.json", _json(vars(replace(facts, files={})))
    for path, text in read_files(shell, [path for path in facts.installed if path.endswith(_CONFIGS)]).items():
        yield folder + path, text
    for unit in (component.name for component in COMPONENTS if facts.units[component.name].file):
        yield (
            f"{folder}/logs/{unit}.log",
            shell.attempt(f"journalctl --no-pager -q -o short-iso -n {LOG_LINES} -u {unit}").out,
        )
    if facts.units[ETCD.name].running:
        asked = [Etcdctl(shell).attempt(*words, "-wtable") for words in (("member", "list"), ("endpoint", "status"))]
        yield f"{folder}/etcd.txt", "".join(result.out + result.err for result in asked)
    if ask_api:
        yield from _cluster(shell)


def _cluster(shell: Shell) -> Parts:
    for name, words in _QUERIES.items():
        result = Kubectl(shell).attempt(*words)
        yield f"cluster/{name}", result.out + result.err


def _json(data: object) -> str:
    def plain(value: object) -> object:
        return sorted(value) if isinstance(value, frozenset) else vars(value) if is_dataclass(value) else str(value)

    return json.dumps(data, indent=1, default=plain)
