"""Reads the user's own manifests, and refuses those that another owner would revert."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from bootstrap.cluster.kubectl import Object
from bootstrap.cluster.manifests import Manifest
from bootstrap.cluster.objects import title
from bootstrap.cluster.pods import CA_CONFIG_MAP
from bootstrap.components.yaml_files import read_documents
from bootstrap.errors import KbsError, raise_all

_FIRST = ("Namespace", "CustomResourceDefinition")
_SUFFIXES = (".yaml", ".yml", ".json")
_SOURCE_FILES = ("kustomization.yaml", "kustomization.yml", "kustomization", "chart.yaml")
_CLUSTER_SCOPED_KINDS = (
    *("APIService", "CSIDriver", "ClusterRole", "ClusterRoleBinding", "CustomResourceDefinition", "IngressClass"),
    *("MutatingWebhookConfiguration", "Namespace", "Node", "PersistentVolume", "PriorityClass", "RuntimeClass"),
    *("StorageClass", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"),
    "ValidatingWebhookConfiguration",
)
# An export has these. They are the server's, and stale ones fail each apply or never match.
_SERVER_METADATA = ("creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid")
_SERVER_ANNOTATIONS = ("deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation")
_CA_CONFIG_MAPS = (CA_CONFIG_MAP, "extension-apiserver-authentication")
_MOVE_OUT = "take it out of MANIFESTS_DIR"

type _Identity = tuple[str, str, str | None, str]


def read_manifests(directory: Path) -> tuple[Manifest, ...]:
    """In the order of their file names, but for the kinds that others depend on."""
    paths = [
        path
        for path in sorted(directory.rglob("*"))
        if not (path.is_dir() or any(part.startswith(".") for part in path.relative_to(directory).parts))
    ]
    # First, because a chart's templates are not YAML.
    for path in paths:
        if path.name.lower() in _SOURCE_FILES and not all(
            map(_is_object, read_documents(path, "MANIFESTS_DIR") or [0])
        ):
            raise _build_source_error(path)
    manifests: dict[_Identity, Manifest] = {}
    for manifest in [*_read_file(path) for path in paths if path.suffix.lower() in _SUFFIXES]:
        first = manifests.setdefault(_get_identity(manifest), manifest)
        if _without_namespace(first) != _without_namespace(manifest):
            other = "an earlier document of this file" if first.path == manifest.path else first.path
            what = f"defines {title(manifest)} differently from {other}"
            raise KbsError(what, where=manifest.path, fix="merge the two definitions into one")
    return tuple(sorted(manifests.values(), key=lambda item: item["kind"] not in _FIRST))


def check_manifest_ownership(manifests: Iterable[Manifest], managed: Iterable[Object]) -> None:
    """`managed` are the add-ons, the access rules and the Nodes of all members."""
    by_identity = {_get_identity(item): item for item in managed}
    errors: list[KbsError] = []
    for manifest in manifests:
        group, kind, _, name = identity = _get_identity(manifest)
        if (group, kind) == ("", "Node"):
            errors += _check_node(manifest, by_identity.get(identity))
        elif identity in by_identity:
            setting = "KUBE_ENABLE_CLUSTER_UI" if "headlamp" in name else "KUBE_ENABLE_CLUSTER_DNS"
            is_addon = any(word in name for word in ("headlamp", "dns"))
            fix = f"{_MOVE_OUT}, or set {setting}=false and supply the whole add-on there" if is_addon else _MOVE_OUT
            errors.append(KbsError(f"defines {title(manifest)}, which kbs manages", where=manifest.path, fix=fix))
        elif (group, kind) == ("", "ConfigMap") and name in _CA_CONFIG_MAPS:
            what = f"defines {title(manifest)}, in which Kubernetes publishes the cluster's CA"
            errors.append(KbsError(what, where=manifest.path, fix=_MOVE_OUT))
    raise_all(errors)


def _check_node(manifest: Manifest, managed: Object | None) -> Iterator[KbsError]:
    if managed is None:
        what = f"defines {title(manifest)}, which is no host of this cluster"
        yield KbsError(what, where=manifest.path, fix=f"correct its name, or {_MOVE_OUT}")
        return
    metadata, spec = manifest["metadata"], manifest.get("spec")
    fields = [f"metadata.labels.{key}" for key in metadata.get("labels") or () if key in managed["metadata"]["labels"]]
    fields += [f"metadata.annotations.{key}" for key in metadata.get("annotations") or () if key.startswith("kbs.io/")]
    # An apply replaces the whole list of taints.
    fields += [f"spec.{key}" for key in managed["spec"] if isinstance(spec, dict) and key in spec]
    if fields:
        yield KbsError(
            f"sets fields of {title(manifest)} that kbs manages: {', '.join(fields)}",
            where=manifest.path,
            fix="delete those fields from the file; NODE_LABELS and NODE_TAINTS set labels and taints",
        )


def _read_file(path: Path) -> Iterator[Manifest]:
    for document in read_documents(path, "MANIFESTS_DIR"):
        yield from _read_document(document, path)


def _read_document(document: object, path: Path) -> Iterator[Manifest]:
    match document:
        case {"kind": str(kind), "items": list() | None as items} if kind.endswith("List"):
            yield from (*_read_document(item, path) for item in items or [])
        case dict() if _is_object(document):
            yield Manifest(_without_server_fields(document), path)
        case {"apiVersion": str(version)} if version.startswith("kustomize.config.k8s.io/"):
            raise _build_source_error(path)
        case _:
            what = "holds something that lacks an apiVersion, a kind or a metadata.name, or has malformed metadata"
            raise KbsError(what, where=path, fix="correct it, or move it out of MANIFESTS_DIR")


def _is_object(document: object) -> bool:
    match document:
        case {"apiVersion": str(version), "kind": str(), "metadata": {"name": str(), **metadata}}:
            types = {"namespace": str, "labels": dict, "annotations": dict}
            is_valid = all(isinstance(metadata.get(key) or expected(), expected) for key, expected in types.items())
            return is_valid and not version.startswith("kustomize.config.k8s.io/")
    return False


def _build_source_error(path: Path) -> KbsError:
    fix = "render it with kubectl kustomize or helm template, and put only the output in MANIFESTS_DIR"
    return KbsError("Kustomize and Helm sources are not supported", where=path, fix=fix)


def _without_server_fields(item: Object) -> Object:
    metadata = {key: value for key, value in item["metadata"].items() if key not in _SERVER_METADATA}
    if annotations := metadata.get("annotations"):
        metadata["annotations"] = {key: value for key, value in annotations.items() if key not in _SERVER_ANNOTATIONS}
    # A controller fills in the rules of an aggregated role, and each apply would empty them.
    is_aggregated = item["kind"] == "ClusterRole" and item.get("aggregationRule")
    return {key: value for key, value in item.items() if not (is_aggregated and key == "rules")} | {
        "metadata": metadata
    }


def _without_namespace(item: Object) -> Object:
    return item | {"metadata": item["metadata"] | {"namespace": None}}


def _get_identity(item: Object) -> _Identity:
    group, kind, metadata = item["apiVersion"].rpartition("/")[0], item["kind"], item["metadata"]
    is_cluster_scoped = kind in _CLUSTER_SCOPED_KINDS and (not group or group.endswith(".k8s.io"))
    return group, kind, None if is_cluster_scoped else metadata.get("namespace") or "default", metadata["name"]
