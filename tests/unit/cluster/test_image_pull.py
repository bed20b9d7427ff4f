import json

import pytest

from bootstrap.cluster.image_pull import MAX_IMAGE_COUNT, parse_pull_results, select_images
from bootstrap.templates import render

PAUSE = "registry.k8s.io/pause:3.10.1"


def name_image(repository):
    return f"{repository}@sha256:{'a' * 64}"


def build_pod(*image_ids, **spec):
    return {"spec": spec, "status": {"containerStatuses": [{"imageID": image_id} for image_id in image_ids]}}


def test_one_image_is_selected_for_each_registry_and_the_pause_image_is_last():
    first, second, other = map(name_image, ("hub.test/a", "hub.test/b", "docker.io/library/c"))
    assert select_images([build_pod(second, other), build_pod(first)], PAUSE) == (other, first, PAUSE)


@pytest.mark.parametrize("image_id", ["", f"sha256:{'a' * 64}", "hub.test/a:latest", "Not A Name@sha256:0"])
def test_an_image_without_a_registry_digest_is_not_selected(image_id):
    assert select_images([build_pod(image_id), {"spec": {}, "status": {}}], PAUSE) == (PAUSE,)


def test_the_smallest_image_that_needs_no_pull_secret_is_selected():
    private, large, small = map(name_image, ("hub.test/a", "hub.test/b", "hub.test/c"))
    images = [{"names": [name], "sizeBytes": size} for name, size in ((private, 1), (large, 900), (small, 20))]
    pods = [build_pod(private, imagePullSecrets=[{"name": "login"}]), build_pod(large, small)]
    assert select_images(pods, PAUSE, [{"status": {"images": images}}, {"status": {}}]) == (small, PAUSE)


def test_the_image_count_is_limited():
    images = select_images([build_pod(name_image(f"hub{index}.test/a")) for index in range(30)], PAUSE)
    assert (len(images), images[-1]) == (MAX_IMAGE_COUNT, PAUSE)


def test_images_without_a_result_line_have_timed_out():
    failure = r'level=error msg="PullImage \"b\" failed" error="rpc error: code = NotFound desc = \"b\": not found"'
    results = parse_pull_results(f"pulled\n{failure}\n", ["a", "b", "c"], timeout=60)
    assert results == {"a": None, "b": '"b": not found', "c": "the pull timed out after 60 s"}


@pytest.mark.parametrize("output", ["full\n", "disabled\n"])
def test_a_node_that_cannot_run_the_pod_has_no_results(output):
    assert parse_pull_results(output, ["a"], timeout=60) == {}


def test_the_kubelet_must_reject_every_container_of_the_pod():
    containers = json.loads(render("checks/pull-pod.json", name="check", images=["a", "b"]))["spec"]["containers"]
    assert [(container["name"], container["image"]) for container in containers] == [("check-0", "a"), ("check-1", "b")]
    assert [container["securityContext"] for container in containers] == [{"runAsNonRoot": True, "runAsUser": 0}] * 2
