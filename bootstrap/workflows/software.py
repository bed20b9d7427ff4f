"""Decides which binaries the cluster runs."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from bootstrap.cluster import layout
from bootstrap.cluster.record import Software
from bootstrap.components.admission import parse_plugins
from bootstrap.config.downloads import setting
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError
from bootstrap.events import Caution
from bootstrap.release import skew, versions
from bootstrap.release.contents import Contents
from bootstrap.release.versions import Versions
from bootstrap.remote.facts import Facts
from bootstrap.remote.transfer import stage
from bootstrap.workflows.supply import Supply, downloaded
from bootstrap.workflows.survey import Survey

Placement = Mapping[str, tuple[str, ...]]
"""The binaries of each reachable host, by endpoint."""

_INSPECTED = {"kube-apiserver": "kubernetes", "etcd": "etcd", "containerd": "containerd"}


def choose(
    survey: Survey, placement: Placement, local: Contents | None, running: Software | None, upgrade: bool = False
) -> tuple[Software, Supply]:
    """Without `upgrade`, anything but what is `running` is refused."""
    software, supply = _resolve_software(survey, placement, local, running, upgrade)
    if survey.settings.registry_auth_file:
        skew.check_registry_auth(software.versions.containerd)
    if not running or running.versions != software.versions:
        for warning in skew.get_containerd_warnings(running.versions if running else None, software.versions):
            survey.fleet.events(Caution(warning))
    return software, supply


def _resolve_software(
    survey: Survey, placement: Placement, local: Contents | None, running: Software | None, upgrade: bool
) -> tuple[Software, Supply]:
    chosen = (local and local.versions) or wanted_versions(survey.settings, running)
    if running and not (upgrade or local) and chosen != running.versions:
        raise _other_version(running.versions, chosen)
    same_versions = running if running and chosen == running.versions else None
    supply = local.binaries if local else _download(survey, placement, chosen, same_versions)
    offered = {arch: {name: blob.sha256 for name, blob in found.items()} for arch, found in supply.items()}
    known = running.checksums if running else {}
    changed = {n for arch, sums in offered.items() for n in sums if known.get(arch, {}).get(n, sums[n]) != sums[n]}
    if changed and not upgrade:
        what = f"{', '.join(sorted(changed))} would change on a live cluster, which is an upgrade"
        raise KbsError(what, fix="kbs upgrade does that; or name the cluster's own binaries in the config")
    if changed and (local or not same_versions):
        # Binaries that no host needs just now would stay on record with their old version's checksums.
        known = {}
    checksums = {arch: {**known.get(arch, {}), **offered.get(arch, {})} for arch in sorted({*known, *offered})}
    if running and not changed:
        return replace(running, checksums=checksums, images=(local and local.images) or running.images), supply

    unlabelled = bool(local and not local.versions)
    said = _inspect(survey, placement, supply, checksums, list(_INSPECTED) if unlabelled else ["kube-apiserver"])
    if unlabelled:
        read = {component: _version(name, said) for name, component in _INSPECTED.items()}
        chosen = replace(versions.defaults(read["kubernetes"]), **read)
    versions.check_supported(chosen.kubernetes, chosen.etcd, chosen.containerd)
    images = (local and local.images) or versions.default_images(chosen.kubernetes)
    return Software(chosen, images, parse_plugins(said["kube-apiserver"]), checksums), supply


def wanted_versions(settings: Settings, running: Software | None) -> Versions:
    asked = settings.k8s_version
    stays = running and (not asked or f"{running.versions.kubernetes}.".startswith(f"{asked}."))
    base = running.versions if running and stays else versions.defaults(asked)
    if running and not stays:
        # What was once set to a newer version than goes with this Kubernetes is not taken back.
        newest = {
            name: max(version, getattr(running.versions, name), key=versions.numbers)
            for name, version in asdict(base).items()
        }
        containerd = skew.get_next_containerd_version(running.versions.containerd, newest["containerd"])
        base = replace(Versions(**newest), kubernetes=base.kubernetes, containerd=containerd)
    others = {name: getattr(settings, f"{name}_version") for name in asdict(base) if name != "kubernetes"}
    return replace(base, **{name: version for name, version in others.items() if version})


def _other_version(running: Versions, wanted: Versions) -> KbsError:
    name, version = next((name, new) for name, new in asdict(wanted).items() if new != getattr(running, name))
    what = f"the cluster runs {getattr(running, name)}, and the config asks for {version}"
    return KbsError(what, where=setting(name, "VERSION"), fix="kbs upgrade changes versions; or unset this one")


def _has(facts: Facts, name: str, checksums: Mapping[str, Mapping[str, str]]) -> bool:
    path = f"{layout.BIN}/{name}"
    return facts.digests.get(path, "") == checksums.get(facts.arch, {}).get(name) and facts.modes.get(path) == 0o755


def _download(survey: Survey, placement: Placement, chosen: Versions, running: Software | None) -> Supply:
    """A binary that every host has already is not fetched, so a new laptop can plan at once."""
    versions.check_supported(chosen.kubernetes, chosen.etcd, chosen.containerd)
    lacking = defaultdict(set)
    for endpoint, names in placement.items():
        facts = survey.facts[endpoint]
        for name in names:
            if not (running and _has(facts, name, running.checksums)):
                lacking[facts.arch].add(name)
    return downloaded(survey.settings, lacking, chosen, survey.fleet.events)


def _inspect(
    survey: Survey,
    placement: Placement,
    supply: Supply,
    checksums: Mapping[str, Mapping[str, str]],
    names: Sequence[str],
) -> dict[str, str]:
    """What each binary says of itself. It runs from the staging folder, and stays there for the rollout."""
    work: defaultdict[str, list[str]] = defaultdict(list)
    for name in names:
        holders = (endpoint for endpoint in placement if name in placement[endpoint])
        work[min(holders, key=lambda endpoint: len(work.get(endpoint, ())))].append(name)

    def run(endpoint: str) -> dict[str, str]:
        shell, facts, said = survey.fleet.shells[endpoint], survey.facts[endpoint], {}
        shell.say(f"reading the version of {' and '.join(work[endpoint])}")
        for name in work[endpoint]:
            installed = _has(facts, name, checksums)
            program = f"{layout.BIN}/{name}" if installed else stage(shell, facts, supply[facts.arch][name], share=True)
            result = shell.attempt(f"{program} --version" + (f"; {program} --help" if name == "kube-apiserver" else ""))
            if not result.ok:
                fix = "use a build that suits this host's system"
                raise KbsError(f"{name} does not start here", where=shell.label, details=result.last_words, fix=fix)
            said[name] = result.out
        return said

    return {name: text for said in survey.fleet.each(run, list(work)) for name, text in said.items()}


def _version(name: str, said: Mapping[str, str]) -> str:
    if found := re.search(r"\d+\.\d+\.\d+", said[name].partition("\n")[0]):
        return found[0]
    raise KbsError(f"{name} --version names no version", where="BINARIES_DIR", fix=f"check that it is a real {name}")
