"""Upgrades and reboots under workloads that are slow to start, or that have nowhere else to run."""

import pytest

from bootstrap.lab.firmware import firmware
from bootstrap.lab.lab import Lab
from tests.lab.rig import cluster
from tests.lab.workloads import make_workload, wait_until_ready, watch_ready_counts

pytestmark = pytest.mark.campaign


def test_two_of_three_replicas_that_start_slower_than_the_timeout_stay_ready_during_an_upgrade():
    with cluster(1, 2, BINARIES_DIR=Lab().old_release) as rig:
        rig.apply(make_workload("db", 3, startup_seconds=35, kind="StatefulSet"))
        rig.configure(BINARIES_DIR=rig.lab.release, PROCESS_CHECK_TIMEOUT=25)
        # The API server restarts first, which would end the watch, so a budget holds the nodes until then.
        wait_until_ready(rig, "db", 3)
        rig.kubectl("create", "poddisruptionbudget", "db", "--selector=app=db", "--min-available=3")
        assert "PodDisruptionBudget default/db" in rig.kbs("upgrade", "--yes", status=1)
        rig.kubectl("delete", "poddisruptionbudget", "db")
        with watch_ready_counts(rig, "db", 3) as counts:
            rig.kbs("upgrade", "--yes")
        assert min(counts) == 2


def test_the_only_node_is_upgraded_and_rebooted():
    with cluster(1, 1, BINARIES_DIR=Lab().old_release) as rig:
        rig.apply(make_workload("db", 3, kind="StatefulSet"))
        wait_until_ready(rig, "db", 3)
        rig.configure(BINARIES_DIR=rig.lab.release)
        assert "default/statefulset/db" in rig.kbs("upgrade", "--yes")
        wait_until_ready(rig, "db", 3)
        with firmware(rig.lab, [1]) as rebooted:
            rig.kbs("reboot", "nodes", "--yes")
        assert rebooted == [1]
        wait_until_ready(rig, "db", 3)
