"""Starts each binary that needs more than glibc, since only a host's loader knows whether the libraries fit."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from bootstrap.errors import KbsError
from bootstrap.preflight.host_checks import check_binaries
from bootstrap.preflight.storage_checks import check_disk, check_mounts
from bootstrap.preflight.subject import OTHER_BUILDS, Advisory, Subject
from bootstrap.release.blobs import Blob
from bootstrap.release.elf import needs
from bootstrap.remote.fleet import Fleet
from bootstrap.remote.transfer import stage
from bootstrap.templates import script

_PART_OF_GLIBC = re.compile(r"(lib(c|dl|m|pthread|resolv|rt)|ld-linux-[\w-]+)\.so\.\d")
# A program may reject --version with a low status. The loader, the shell and signals give these and higher.
_DID_NOT_START = 126


def libraries(hosts: Sequence[Subject], fleet: Fleet) -> Iterator[KbsError]:
    """Of hosts with the same libraries one is tried, so that the binary crosses the operator's link once."""
    asked_for = {blob: needs(blob).libraries for blob in {blob for host in hosts for blob in host.new_binaries}}

    def doubtful(host: Subject) -> tuple[Blob, ...]:
        return tuple(blob for blob in host.new_binaries if not all(map(_PART_OF_GLIBC.fullmatch, asked_for[blob])))

    def likeness(host: Subject) -> tuple[tuple[Blob, ...], str]:
        blobs = doubtful(host)
        names = sorted({name for blob in blobs for name in asked_for[blob]})
        found = fleet.shells[host.member.endpoint].attempt(script("checks/libraries.sh", NAMES=names))
        return blobs, found.out if found.ok else host.member.endpoint

    def complaints(host: Subject) -> list[str]:
        shell, said = fleet.shells[host.member.endpoint], []
        for blob in doubtful(host):
            result = shell.attempt(f"{stage(shell, host.facts, blob, share=True)} --version")
            if result.status >= _DID_NOT_START:
                why = re.sub(rf"\S*{blob.sha256}: ", "", " ".join(result.last_words)) or f"status {result.status}"
                said.append(f"{blob.name} does not start: {why}")
        return said

    def can_run_trial(host: Subject) -> bool:
        """These errors would fail the trial too, and less clearly."""
        findings = [*check_binaries(host), *check_disk(host), *check_mounts(host)]
        return all(isinstance(finding, Advisory) for finding in findings) and not host.facts.missing_commands

    fit = [host for host in hosts if doubtful(host) and can_run_trial(host)]
    alike = defaultdict(list)
    for host, key in zip(fit, fleet.each(likeness, fit), strict=True):
        alike[key].append(host)
    groups = list(alike.values())
    tried = [group[0] for group in groups]
    outcomes = fleet.each(complaints, tried)
    # A fault may be the first host's alone.
    suspects = [host for group, said in zip(groups, outcomes, strict=True) if said for host in group[1:]]
    fix = f"install the library from the host's packages; or {OTHER_BUILDS}"
    for host, said in zip([*tried, *suspects], [*outcomes, *fleet.each(complaints, suspects)], strict=True):
        yield from (KbsError(what, where=host.member.endpoint, fix=fix) for what in said)
