"""The Kubernetes objects that kbs looks after: reading them, comparing them and mending them."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from bootstrap.cluster.admission_errors import AdmissionError, run_write
from bootstrap.cluster.kubectl import Kubectl, Object, as_list
from bootstrap.errors import KbsError

MANAGED_LABEL = "app.kubernetes.io/managed-by"
CHECKSUM_ANNOTATION = "kbs.io/checksum"
OWN_LABELS, OWN_TAINTS = "kbs.io/labels", "kbs.io/taints"
_OWN_TAINT_EFFECTS = "kbs.io/taint-effects"
"""KEY:EFFECT for each taint of OWN_TAINTS, which has only keys. Nodes that 0.1.2 wrote lack it."""
_FIELD_MANAGER = "kbs"
CORDONED = "kbs.io/cordoned"
"""Tells a cordon that kbs set from the operator's own."""
UNCORDON: Object = {"metadata": {"annotations": {CORDONED: None}}, "spec": {"unschedulable": None}}
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
KINDS = "deployments,services,configmaps,serviceaccounts,poddisruptionbudgets,clusterroles,clusterrolebindings"


@dataclass(frozen=True)
class Live:
    nodes: Mapping[str, Object] = field(default_factory=dict)
    others: Mapping[str, Object] = field(default_factory=dict)
    """By `title`."""


@dataclass(frozen=True)
class ObjectChange:
    action: Literal["create", "update", "delete"]
    wanted: Object
    live: Object | None = None
    fields: tuple[str, ...] = ()


def title(item: Object) -> str:
    return "/".join(filter(None, (item["metadata"].get("namespace"), item["kind"].lower(), item["metadata"]["name"])))


def managed(item: Object) -> Object:
    """Marks an object as ours. The checksum shows a field that we no longer set, which no comparison would."""
    checksum = hashlib.sha256(json.dumps(item, sort_keys=True).encode()).hexdigest()[:16]
    labels = {**item["metadata"].get("labels", {}), MANAGED_LABEL: "kbs"}
    annotations = {**item["metadata"].get("annotations", {}), CHECKSUM_ANNOTATION: checksum}
    return {**item, "metadata": {**item["metadata"], "labels": labels, "annotations": annotations}}


def is_managed(item: Object) -> bool:
    """Whether kbs applied this very object. A copy has the same label and annotation, but another field manager."""
    return any(
        entry.get("manager") == _FIELD_MANAGER
        and f"f:{CHECKSUM_ANNOTATION}" in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:annotations", {})
        for entry in item["metadata"].get("managedFields", [])
    )


def read_nodes(kubectl: Kubectl) -> dict[str, Object]:
    return {node["metadata"]["name"]: node for node in kubectl.items("/api/v1/nodes")}


def read(kubectl: Kubectl) -> Live:
    selection = ("--namespace=kube-system", f"--selector={MANAGED_LABEL}=kbs", "--show-managed-fields")
    found = json.loads(kubectl.run("get", KINDS, *selection, "--output=json", doing="read the add-ons"))["items"]
    return Live(read_nodes(kubectl), {title(item): item for item in found if is_managed(item)})


def parse_items(output: str) -> list[Object]:
    """kubectl prints nothing, one object or a List, depending on how many it found."""
    found = json.loads(output or '{"items": []}')
    return list(found.get("items", []) if found.get("kind", "List") == "List" else [found])


def check_names_are_free(kubectl: Kubectl, desired: Iterable[Object], live: Live) -> None:
    """Refuses to overwrite the user's own objects when an add-on is turned on. Sends a request only then."""
    if new := list_new_addon_objects(desired, live):
        arguments = ("get", "--ignore-not-found", "--filename=-", "--output=json")
        found = parse_items(kubectl.run(*arguments, body=as_list(new), doing="look for objects with an add-on's name"))
        if taken := [item for item in found if CHECKSUM_ANNOTATION not in item["metadata"].get("annotations", {})]:
            raise KbsError(
                "an add-on would overwrite objects that kbs did not create; nothing was changed",
                details=list(map(title, taken)),
                fix="delete those objects, or keep them and turn the add-on off"
                " (KUBE_ENABLE_CLUSTER_DNS for coredns and kube-dns, KUBE_ENABLE_CLUSTER_UI for headlamp)",
            )


def list_new_addon_objects(desired: Iterable[Object], live: Live) -> list[Object]:
    """If kbs has another object of the same name, the add-on is on already, and a replaced object is only drift."""
    own_names = {item["metadata"]["name"] for item in live.others.values()}
    return [
        item
        for item in desired
        if item["kind"] != "Node" and not ((name := item["metadata"]["name"]) in own_names or name.startswith("kbs:"))
    ]


def differences(wanted: Any, live: Any, path: str = "") -> Iterator[str]:
    """The fields of `wanted` that `live` lacks. What Kubernetes or others added does not count."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        for key, value in wanted.items():
            yield from differences(value, live.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(wanted, list) and isinstance(live, list) and wanted and isinstance(wanted[0], dict):
        if path in ("rules", "subjects") and len(wanted) != len(live):
            yield path
        for index, entry in enumerate(wanted):
            nearest = (list(differences(entry, other, f"{path}[{index}]")) for other in live)
            yield from min(nearest, key=len, default=[path])
    elif wanted != live and (wanted or live or wanted is False or (wanted == "" and ".labels." in path)):
        yield path


def _node_patch(wanted: Object, live: Object) -> Object:
    """Nodes are patched, since controllers and people write to their lists of labels and taints too."""
    noted, ours = live["metadata"].get("annotations", {}), wanted["spec"]["taints"]
    owned = _list_own_taints(live, ours) | set(map(_get_taint_id, ours))
    taints = [taint for taint in live["spec"].get("taints", []) if _get_taint_id(taint) not in owned] + ours
    labels = dict.fromkeys(filter(None, noted.get(OWN_LABELS, "").split(","))) | wanted["metadata"]["labels"]
    # A run that died in a drain has left its cordon.
    freed = UNCORDON if CORDONED in noted else {"metadata": {"annotations": {}}, "spec": {}}
    metadata = {"labels": labels, "annotations": wanted["metadata"]["annotations"] | freed["metadata"]["annotations"]}
    return {"metadata": metadata, "spec": {**wanted["spec"], "taints": taints, **freed["spec"]}}


def _get_taint_id(taint: Object) -> str:
    return f"{taint['key']}:{taint['effect']}"


def _list_own_taints(node: Object, desired: Sequence[Object]) -> set[str]:
    """The ids of the taints that kbs set on `node`. The user may have set the same key with another effect."""
    annotations, own = node["metadata"].get("annotations", {}), set[str]()
    keys = annotations.get(OWN_TAINTS, "").split(",")
    recorded = set(annotations.get(_OWN_TAINT_EFFECTS, "").split(","))
    for key in keys:
        present = {_get_taint_id(taint) for taint in node["spec"].get("taints", []) if taint["key"] == key}
        if any(taint_id.startswith(f"{key}:") for taint_id in recorded):
            own |= present & recorded
        # OWN_TAINTS repeats a key for each effect, so an equal count shows that no other effect is kbs's.
        elif len(present & set(map(_get_taint_id, desired))) != keys.count(key):
            own |= present
    return own


def _with_taint_effects(node: Object, taints: Sequence[Object]) -> Object:
    annotations = node["metadata"]["annotations"] | {_OWN_TAINT_EFFECTS: ",".join(sorted(map(_get_taint_id, taints)))}
    return {**node, "metadata": {**node["metadata"], "annotations": annotations}}


def _taints(node: Object) -> set[tuple[str, str, str]]:
    return {(taint["key"], taint.get("value", ""), taint["effect"]) for taint in node["spec"].get("taints", [])}


def compare(wanted: Iterable[Object], live: Live) -> tuple[ObjectChange, ...]:
    changes, titles = [], set()
    for item in wanted:
        titles.add(title(item))
        is_node = item["kind"] == "Node"
        found = live.nodes.get(item["metadata"]["name"]) if is_node else live.others.get(title(item))
        if found is None:
            changes.append(ObjectChange("create", item))
            continue
        if is_node:
            patch = _node_patch(item, found)
            fields = list(differences(patch, found))
            fields = [name for name in fields if not name.startswith("spec.taints")]
            fields += ["spec.taints"] * (_taints(patch) != _taints(found))
        else:
            fields = list(differences(item, found))
        if fields:
            shown = tuple(dict.fromkeys(name for name in fields if "kbs.io/" not in name))
            changes.append(ObjectChange("update", item, found, shown))
    return (*changes, *(ObjectChange("delete", item) for name, item in live.others.items() if name not in titles))


def patch_node(kubectl: Kubectl, name: str, patch: Object) -> None:
    run_write(kubectl, "patch", "node", name, "--type=merge", f"--patch={json.dumps(patch)}", doing=f"update {name}")


def delete_node(kubectl: Kubectl, name: str) -> None:
    """With its pods, whose replacements would otherwise wait a minute for the garbage collector."""
    at_once = ("--ignore-not-found", "--wait=false")
    run_write(kubectl, "delete", "node", name, *at_once, doing=f"delete the node {name}")
    pods = ("pods", "--all-namespaces", f"--field-selector=spec.nodeName={name}")
    # The garbage collector keeps trying, and the webhook's own pod may be among them.
    with suppress(AdmissionError):
        run_write(kubectl, "delete", *pods, *at_once, "--force", "--grace-period=0", doing=f"delete the pods of {name}")


def strays(wanted: Iterable[Object], live: Live) -> list[str]:
    """The nodes that no host answers to, by name and pod subnet."""
    subnets = {item["metadata"]["name"]: item["spec"]["podCIDR"] for item in wanted if item["kind"] == "Node"}
    return [name for name, node in live.nodes.items() if subnets.get(name, "") != node["spec"].get("podCIDR")]


def carry_out(kubectl: Kubectl, changes: Sequence[ObjectChange]) -> None:
    applied = []
    for change in changes:
        if change.wanted["kind"] == "Node" and change.live:
            patch = _with_taint_effects(_node_patch(change.wanted, change.live), change.wanted["spec"]["taints"])
            patch["metadata"]["resourceVersion"] = change.live["metadata"]["resourceVersion"]
            patch_node(kubectl, change.wanted["metadata"]["name"], patch)
        elif change.wanted["kind"] == "Node":
            applied.append(_with_taint_effects(change.wanted, change.wanted["spec"]["taints"]))
        elif change.action != "delete":
            applied.append(change.wanted)
    if applied:
        # The server checks the fields; checking here too would download the whole OpenAPI schema.
        options = ("--server-side", "--force-conflicts", f"--field-manager={_FIELD_MANAGER}", "--validate=false")
        run_write(kubectl, "apply", *options, "--filename=-", body=as_list(applied), doing="apply Nodes and add-ons")
    if deleted := [change.wanted for change in changes if change.action == "delete"]:
        options = ("--ignore-not-found", "--wait=false", "--cascade=background", "--filename=-")
        run_write(kubectl, "delete", *options, body=as_list(deleted), doing="remove add-ons")
