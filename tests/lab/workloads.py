"""Workloads for lab tests, and a count of their ready pods over time."""

import json
from contextlib import contextmanager

from tests.lab.rig import busybox, deployment, eventually


@contextmanager
def applied(rig, *items):
    rig.apply(*items)
    try:
        yield
    finally:
        body = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        rig.kubectl("delete", "--ignore-not-found", "--wait=false", "-f-", feed=body)


def make_workload(name, replicas, startup_seconds=0, kind="Deployment", **pod_spec):
    probe = {"exec": {"command": ["/bin/busybox", "test", "-e", "/dev/shm/ready"]}, "periodSeconds": 1}
    # A reboot waits 90 s for a process that ignores SIGTERM, as PID 1 does by default.
    script = f"trap exit TERM; (/bin/busybox sleep {startup_seconds}; : >/dev/shm/ready) & /bin/busybox sleep 1d & wait"
    template = busybox(name, script, readinessProbe=probe)
    template["spec"] |= pod_spec
    workload = deployment(template, replicas) | {"kind": kind}
    if kind == "StatefulSet":
        workload["spec"]["podManagementPolicy"] = "Parallel"
    return workload


def is_ready(pod):
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def wait_until_ready(rig, name, count):
    eventually(lambda: sum(map(is_ready, rig.get("pods", f"--selector=app={name}")["items"])) == count, 120)


@contextmanager
def watch_ready_counts(rig, name, replicas):
    """Yields a list that, afterwards, has the number of ready pods after each change to one of them."""
    wait_until_ready(rig, name, replicas)
    counts, log = [], rig.lab.home / f"{name}.watch"
    version = json.loads(rig.kubectl("get", "--raw=/api/v1/pods?limit=1"))["metadata"]["resourceVersion"]
    ready = {pod["metadata"]["uid"]: True for pod in rig.get("pods", f"--selector=app={name}")["items"]}
    path = f"/api/v1/namespaces/default/pods?watch=1&labelSelector=app={name}&resourceVersion={version}"
    with log.open("w") as file, rig.spawn("kubectl", "get", f"--raw={path}", stdout=file) as watch:
        try:
            yield counts
            assert watch.poll() is None, log.read_text()[-500:]
        finally:
            watch.kill()
    for event in map(json.loads, log.read_text().splitlines()):
        ready[event["object"]["metadata"]["uid"]] = event["type"] != "DELETED" and is_ready(event["object"])
        counts.append(sum(ready.values()))
