from pathlib import Path

import pytest

from bootstrap.cluster.manifests import Manifest, list_changes
from bootstrap.errors import KbsError

DEAD_WEBHOOK = 'Internal error occurred: failed calling webhook "a.test"'


def make_secret(**fields):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login", "namespace": "default"}, **fields}


def make_deployment(replicas, manager):
    entry = {"manager": manager, "fieldsV1": {"f:spec": {"f:replicas": {}}}}
    metadata = {"name": "web", "namespace": "default", "managedFields": [entry]}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": replicas}}


def list_actions(item, live, dry_run, errors=""):
    return [change.action for change in list_changes([Manifest(item, Path("a.yaml"))], live, dry_run, errors)]


@pytest.mark.parametrize(("word", "expected"), [("a", []), ("b", ["update"])])
def test_an_object_is_compared_locally_if_a_webhook_rejects_the_dry_run(word, expected):
    live = make_secret(data={"word": "YQ=="}, type="Opaque")
    assert list_actions(make_secret(stringData={"word": word}), [live], [], DEAD_WEBHOOK) == expected


def test_an_invalid_change_is_refused_without_its_value():
    error = 'The Secret "login" is invalid: type: Invalid value: "swordfish": field is immutable'
    with pytest.raises(KbsError) as caught:
        list_actions(make_secret(type="swordfish"), [make_secret(type="Opaque")], [], error)
    assert (caught.value.where, caught.value.details) == ("a.yaml", ("field: type",))


def test_an_edit_is_reverted_but_an_autoscaler_is_not():
    desired = make_deployment(1, "kbs-manifests")
    assert list_actions(desired, [make_deployment(5, "kubectl-edit")], [desired]) == ["update"]
    with pytest.raises(KbsError, match=r"spec\.replicas"):
        list_actions(desired, [make_deployment(5, "kube-controller-manager")], [desired])
