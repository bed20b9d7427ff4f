"""Turns ADMISSION_CONTROL and its companions into what one API server version takes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from bootstrap.cluster.record import Plugins
from bootstrap.components.yaml_files import dump_yaml, read_mapping
from bootstrap.components.yaml_schema import ListOf, Schema, find_schema_errors
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError, raise_all

ALWAYS_ON = "NodeRestriction"
# kube-up's default list names these two, so they are translated and not refused.
TRANSLATED = {"initializers": "", "pvcprotection": "StorageObjectInUseProtection"}
SUCCESSORS = {
    "PodSecurityPolicy": "PodSecurity",
    "SecurityContextDeny": "PodSecurity",
    "DenyEscalatingExec": "PodSecurity",
    "DenyExecOnPrivileged": "PodSecurity",
    "GenericAdmissionWebhook": "ValidatingAdmissionWebhook",
    "PodPreset": "MutatingAdmissionWebhook",
    "InitialResources": "LimitRanger",
    "PersistentVolumeLabel": "your storage's CSI driver",
}
NEED_CONFIGURATION = ("EventRateLimit", "ImagePolicyWebhook")
_FILE_SCHEMA: Schema = {
    "apiVersion": str,
    "kind": str,
    "plugins": ListOf({"name": str, "path": str, "configuration": object}),
}


@dataclass(frozen=True)
class Admission:
    enabled: tuple[str, ...] = ()
    disabled: tuple[str, ...] = ()
    configuration: str = ""


def parse_plugins(help_text: str) -> Plugins:
    """Reads the lists in `kube-apiserver --help`."""
    line = re.search(r"--enable-admission-plugins strings.*?\(([\w, ]+)\).*?plugins: ([\w, ]+)\.", help_text)
    if not line:
        raise KbsError("kube-apiserver --help lists no admission plugins", fix="check that it is a real kube-apiserver")
    return Plugins(known=tuple(line[2].split(", ")), default=tuple(line[1].split(", ")))


def resolve(settings: Settings, plugins: Plugins, version: str) -> Admission:
    errors: list[KbsError] = []

    def checked(typed: Iterable[str], where: str) -> set[str]:
        known, names = {name.lower(): name for name in plugins.known}, set()
        for word in typed:
            if name := known.get(word.lower()) or TRANSLATED.get(word.lower()):
                names.add(name)
            elif word.lower() not in TRANSLATED:
                errors.append(_unknown(word, where, known, version))
        return names

    disabled = checked(settings.disable_admission_control, "DISABLE_ADMISSION_CONTROL")
    enabled = (checked(settings.admission_control, "ADMISSION_CONTROL") | {ALWAYS_ON}) - disabled
    entries, configuration = [], ""
    if path := settings.admission_config_file:
        entries = _entries(path)
        for entry in entries:
            entry["name"] = next(iter(checked([str(entry["name"])], str(path))), "")
        document = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": entries}
        configuration = dump_yaml(document)
    for name in sorted(enabled.intersection(NEED_CONFIGURATION) - {entry["name"] for entry in entries}):
        fix = f"give it an entry in ADMISSION_CONFIG_FILE, or take {name} off the list"
        errors.append(KbsError(f"{name} cannot start without a configuration", where="ADMISSION_CONTROL", fix=fix))
    raise_all(errors)
    return Admission(tuple(sorted(enabled)), tuple(sorted(disabled)), configuration)


def still_on(before: Iterable[str], now: Admission, plugins: Plugins) -> list[str]:
    """Plugins that were taken off the list, and that Kubernetes turns on by itself."""
    return sorted(set(before).intersection(plugins.default).difference(now.enabled, now.disabled))


def _unknown(word: str, where: str, known: dict[str, str], version: str) -> KbsError:
    for removed, successor in SUCCESSORS.items():
        if removed.lower() == word.lower():
            return KbsError(f"{removed} was removed from Kubernetes", where=where, fix=f"use {successor} in its place")
    near = get_close_matches(word.lower(), known, n=1)
    fix = f"did you mean {known[near[0]]}?" if near else f"choose from {', '.join(known.values())}"
    return KbsError(f"Kubernetes {version} has no admission plugin {word}", where=where, fix=fix)


def _entries(path: Path) -> list[dict[str, object]]:
    """The file's plugins. What an entry names by `path` is taken in, since masters do not have that file."""
    document = read_mapping(path, "ADMISSION_CONFIG_FILE")
    entries = document.get("plugins")
    named = isinstance(entries, list) and all(isinstance(entry, dict) and "name" in entry for entry in entries)
    if document.get("kind") != "AdmissionConfiguration" or not isinstance(entries, list) or not named:
        fix = "give it `kind: AdmissionConfiguration` and `plugins:`, each with a name and a configuration"
        raise KbsError("is not an AdmissionConfiguration", where=path, fix=fix)
    names = [str(entry["name"]).lower() for entry in entries]
    for entry, name in zip(entries, names, strict=True):
        # The API server would read the first entry, and pass over the other in silence.
        if names.count(name) > 1:
            raise KbsError(f"names {entry['name']} twice", where=path, fix="merge the two entries")
        if (other := entry.pop("path", None)) and not entry.get("configuration"):
            entry["configuration"] = read_mapping(path.parent / str(other), f"its path in {path.name}")
        if not entry.get("configuration"):
            what = f"{entry['name']} has neither a configuration nor a path to one"
            raise KbsError(what, where=path, fix="put its settings under `configuration:`, or take the entry out")
    raise_all([*find_schema_errors(document, _FILE_SCHEMA, path)])
    return entries
