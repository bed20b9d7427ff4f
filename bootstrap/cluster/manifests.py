"""Compares and applies the user's own manifests. kbs never deletes what they made."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bootstrap.cluster.admission_errors import parse_rejection, run_write
from bootstrap.cluster.kubectl import Kubectl, Object, as_list
from bootstrap.cluster.objects import ObjectChange, differences, is_managed, parse_items, title
from bootstrap.errors import KbsError, raise_all

_FIELD_MANAGER = "kbs-manifests"
_CONTROLLER_MANAGER = "kube-controller-manager"
_APPLY = ("apply", "--server-side", "--force-conflicts", f"--field-manager={_FIELD_MANAGER}", "--filename=-")
_OUTPUT = ("--output=json", "--show-managed-fields")
_Name = tuple[str, str, str, str]


class Manifest(dict[str, Any]):
    """An object of MANIFESTS_DIR, with the file that defines it."""

    def __init__(self, content: Object, path: Path) -> None:
        super().__init__(content)
        self.path = path


def compare(kubectl: Kubectl, desired: Sequence[Manifest]) -> tuple[ObjectChange, ...]:
    """The API server says what each would become, as only it knows how it spells and defaults a field."""
    if not desired:
        return ()
    # This fails in part for a kind that the cluster does not know yet; those objects are simply missing.
    live = parse_items(
        kubectl.attempt("get", "--ignore-not-found", "--filename=-", *_OUTPUT, body=as_list(desired)).out
    )
    # Those of an add-on that was turned off are deleted before the manifests are applied.
    live = [item for item in live if not is_managed(item)]
    live_by_name = _index_by_name(live)
    if not (present := [item for item in desired if _find(item, live_by_name)]):
        return all_new(desired)
    dry_run = kubectl.attempt(*_APPLY, "--dry-run=server", *_OUTPUT, body=as_list(present))
    return list_changes(desired, live, parse_items(dry_run.out), dry_run.err)


def list_changes(
    desired: Sequence[Manifest], live: Sequence[Object], dry_run: Sequence[Object], dry_run_errors: str
) -> tuple[ObjectChange, ...]:
    """Raises KbsError for a manifest that cannot be applied, or that Kubernetes would revert."""
    changes, errors = [], list[KbsError]()
    live_by_name, dry_run_by_name = _index_by_name(live), _index_by_name(dry_run)
    for item in desired:
        before, after = _find(item, live_by_name), _find(item, dry_run_by_name)
        if before is None:
            changes.append(ObjectChange("create", item))
        elif after is None:
            errors += _check_valid(item, dry_run_errors)
            # A webhook that is down must not make an unchanged object look changed.
            if any(differences(_get_content(_encode_string_data(item)), _get_content(before))):
                changes.append(ObjectChange("update", item))
        elif _get_content(before) != _get_content(after):
            changes.append(ObjectChange("update", item))
            errors += _check_controller_fields(item, before, after)
    raise_all(errors)
    return tuple(changes)


def all_new(desired: Sequence[Object]) -> tuple[ObjectChange, ...]:
    return tuple(ObjectChange("create", item) for item in desired)


def carry_out(kubectl: Kubectl, changes: Sequence[ObjectChange]) -> None:
    if changes:
        run_write(kubectl, *_APPLY, body=as_list([change.wanted for change in changes]), doing="apply MANIFESTS_DIR")


def _check_valid(item: Manifest, dry_run_errors: str) -> Iterator[KbsError]:
    pattern = rf'\b{re.escape(item["kind"])}(\.[\w.-]+)? "{re.escape(item["metadata"]["name"])}" is invalid.*(\n\* .*)*'
    if (match := re.search(pattern, dry_run_errors)) and parse_rejection(match[0]).source is None:
        # Only the names of the fields, because the message quotes their values, which may be secret.
        fields = re.findall(
            r"(?:is invalid: \[?|, |^\* )([\w./\[\]-]+): (?:Invalid|Forbidden|Required|Unsupported)", match[0], re.M
        )
        yield KbsError(
            f"the API server rejects this change to {title(item)} as invalid; nothing was changed",
            where=item.path,
            details=[f"field: {field}" for field in dict.fromkeys(fields)],
            fix="correct the file; to change an immutable field, delete the object from the cluster first",
        )


def _check_controller_fields(item: Manifest, before: Object, after: Object) -> Iterator[KbsError]:
    lost = _list_fields(before, _CONTROLLER_MANAGER) - _list_fields(after, _CONTROLLER_MANAGER)
    if fields := ", ".join(sorted(lost & _list_fields(after, _FIELD_MANAGER))):
        yield KbsError(
            f"sets {fields} of {title(item)}, which {_CONTROLLER_MANAGER} also sets; nothing was changed",
            where=item.path,
            details=["each would revert the other; for spec.replicas, the cause is a HorizontalPodAutoscaler"],
            fix=f"delete {fields} from the file",
        )


def _list_fields(item: Object, manager: str) -> set[str]:
    def list_paths(fields: Object) -> list[str]:
        return [
            ".".join(filter(None, (key.removeprefix("f:"), rest)))
            for key, children in fields.items()
            for rest in list_paths(children) or [""]
            if key != "."
        ]

    entries = item["metadata"].get("managedFields", [])
    return {*list_paths(entry.get("fieldsV1", {})) for entry in entries if entry.get("manager") == manager}


def _get_name(item: Object, namespace: str) -> _Name:
    """Kinds of different groups may be spelt alike."""
    return item["apiVersion"].rpartition("/")[0], item["kind"], namespace, item["metadata"]["name"]


def _find(item: Object, known: Mapping[_Name, Object]) -> Object | None:
    """Kubernetes drops a namespace that is given to a cluster-wide object."""
    return known.get(_get_name(item, item["metadata"].get("namespace") or "default")) or known.get(_get_name(item, ""))


def _index_by_name(items: Sequence[Object]) -> dict[_Name, Object]:
    return {_get_name(item, item["metadata"].get("namespace", "")): item for item in items}


def _get_content(item: Object) -> Object:
    metadata = {key: item["metadata"].get(key) or {} for key in ("labels", "annotations")}
    return {key: value for key, value in item.items() if key != "status"} | {"metadata": metadata}


def _encode_string_data(item: Object) -> Object:
    """The API server stores a Secret's stringData in its data."""
    if item["kind"] != "Secret" or not isinstance(plain := item.get("stringData"), dict):
        return item
    encoded = {key: base64.b64encode(str(value).encode()).decode() for key, value in plain.items()}
    return {**item, "stringData": None, "data": (item.get("data") or {}) | encoded}
