"""Checks which images a host can pull, through its own kubelet and containerd.

The pod is static, so no admission plugin can reject it. None of its containers is created, so no image's code runs.
"""

import math
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest

from bootstrap.cluster.data_path import SKIP_REASONS
from bootstrap.cluster.kubectl import Object
from bootstrap.cluster.layout import CFG
from bootstrap.config.reference import Reference, parse_reference
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError
from bootstrap.remote.shell import Shell
from bootstrap.templates import render, script

# Longer than containerd's 30 s dial timeout, so that its own error is reported.
PULL_TIMEOUT = 60
# The kubelet's default registryBurst, beyond which it fails pulls.
MAX_IMAGE_COUNT = 10


def select_images(pods: Sequence[Object], pause_image: str, nodes: Iterable[Object] = ()) -> tuple[str, ...]:
    """Returns `pause_image` and one image for each registry that `pods` have pulled from.

    Pods' images are named by digest, so that the check moves no tag. Images that need no imagePullSecrets, which a
    static pod cannot use, are preferred; then the smallest, by the sizes that `nodes` report.
    """
    images = [*node["status"].get("images", []) for node in nodes]
    sizes = {name: image.get("sizeBytes", math.inf) for image in images for name in image.get("names") or []}
    candidates = {
        (bool(pod["spec"].get("imagePullSecrets")), sizes.get(str(image), math.inf), str(image), image.host)
        for pod in pods
        for image in _list_pulled_images(pod)
    }
    image_by_registry: dict[str, str] = {}
    for *_, name, registry in sorted(candidates):
        image_by_registry.setdefault(registry, name)
    return tuple(dict.fromkeys([*islice(image_by_registry.values(), MAX_IMAGE_COUNT - 1), pause_image]))


def _list_pulled_images(pod: Object) -> Iterator[Reference]:
    """Omits preloaded images, which have no registry digest."""
    for status in [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]:
        if "@" in status.get("imageID", ""):
            with suppress(KbsError):
                yield parse_reference(status["imageID"])


def check_image_pulls(shell: Shell, node: Object, images: Sequence[str], settings: Settings) -> dict[str, str | None]:
    """Returns the error for each of `images`, or None if it was pulled. Empty if `node` cannot run the pod."""
    if not images:
        return {}
    name, timeout = f"kbs-check-{secrets.token_hex(3)}", min(PULL_TIMEOUT, settings.timeout)
    total_timeout = timeout * len(images) + 30
    # containerd logs the name as the kubelet passes it, so no default may be left for the kubelet to add.
    references = [str(parse_reference(image)) for image in images]
    pull_script = script(
        "checks/create-static-pod.sh",
        "checks/pull-images.sh",
        NAME=name,
        MANIFEST=render("checks/pull-pod.json", name=name, images=references),
        KUBELET_CONFIG=f"{CFG}/kubelet-config.yaml",
        MAX_PODS=int(node["status"]["allocatable"]["pods"]),
        LIFETIME=total_timeout,
        IMAGES=references,
        TIMEOUT=timeout,
    )
    shell.say("checking image pulls")
    try:
        output = shell.run(
            f"start_time=$(date +%s.%6N)\n{pull_script}", doing="check image pulls", timeout=total_timeout
        )
    finally:
        with suppress(KbsError):
            shell.attempt(f"systemctl start {name} || true; systemctl stop --no-block {name}.timer")
    return parse_pull_results(output, images, timeout)


def parse_pull_results(output: str, images: Sequence[str], timeout: float) -> dict[str, str | None]:
    """`output` has one line for each of `images` up to the first that exceeded `timeout`."""
    if output.strip() in SKIP_REASONS:
        return {}
    lines = zip_longest(images, output.splitlines(), fillvalue=f"the pull timed out after {timeout} s")
    return {image: None if line == "pulled" else _extract_error(line) for image, line in lines}


def _extract_error(log_line: str) -> str:
    match = re.search(r' error="(?:rpc error: code = \w+ desc = )?(.*)"$', log_line)
    return match[1].replace('\\"', '"') if match else log_line
