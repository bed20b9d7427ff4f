"""Reports variables that are meant as settings, and that kbs would otherwise silently ignore."""

from collections.abc import Iterator, Mapping

from bootstrap.config.resolve import Resolved
from bootstrap.config.schema import BY_NAME, GENERIC_OLD_NAMES, OLD_NAMES
from bootstrap.config.sources import ENVIRONMENT, Sources, find_closest_name
from bootstrap.errors import KbsError

# Variables of kube-up that have no equivalent setting.
_UNSUPPORTED_NAMES = frozenset(
    """
    ALLOW_PRIVILEGED CNI_PLUGIN_CONF DNS_REPLICAS ENABLE_CLUSTER_LOGGING ENABLE_CLUSTER_MONITORING ENABLE_NODE_LOGGING
    FLANNEL_BACKEND FLANNEL_OTHER_NET_CONFIG KUBE_FEATURE_GATES KUBE_RUNTIME_CONFIG SERVICE_NODE_PORT_RANGE
    """.split()  # noqa: SIM905 (one name a line would fill a screen)
)


def find_old_name_errors(sources: Sources, settings: Mapping[str, Resolved]) -> Iterator[KbsError]:
    """Yield an error for each old name whose replacement is unset, so that a default would take its place."""
    file = sources.file
    for old_name, name in (OLD_NAMES | GENERIC_OLD_NAMES).items():
        # MASTERS is derived where MASTER is set.
        if name not in settings or settings[name].chosen or (name == "MASTERS" and settings["MASTER"].chosen):
            continue
        what = f"{old_name} is a kube-up variable that kbs does not read; its setting is {name}"
        if old_name in file.last and old_name not in file.building_blocks():
            yield KbsError(what, where=file.last[old_name].origin, fix=f"rename it to {name}")
        elif old_name in OLD_NAMES and old_name not in file.last and sources.variables.get(old_name):
            yield KbsError(what, where=ENVIRONMENT, fix=f'export {name}="${old_name}", or unset {old_name}')


def find_unread_variables(sources: Sources) -> Iterator[str]:
    """Yield warnings for environment variables that look like settings. With no config file, so do misspellings."""
    file = sources.file
    replacements = OLD_NAMES if file.exists else OLD_NAMES | GENERIC_OLD_NAMES
    used_names = BY_NAME.keys() | file.last.keys() | file.building_blocks()
    for name, text in sources.variables.items():
        if text and name not in used_names and not name.lower().endswith("_proxy"):
            similar = replacements.get(name) or (None if file.exists else find_closest_name(name, cutoff=0.92))
            if similar and text != sources.variables.get(similar):
                yield f"{ENVIRONMENT}: {name} is not a kbs setting; kbs reads {similar}"
            elif name in _UNSUPPORTED_NAMES:
                yield f"{ENVIRONMENT}: {name} is a kube-up variable with no equivalent in kbs, and has no effect"
