"""Sourcing config.env, editing it and redeploying, all in one shell."""

import json
import shlex

from tests.lab.rig import KBS


def test_edits_after_sourcing_take_effect(blank):
    rig = blank(1, 0, ADMISSION_CONTROL="LimitRanger", APISERVER_EXTRA_ARGS="--event-ttl=2h")
    rig.kbs("up")
    before = rig.starts()
    kbs = shlex.quote(KBS)
    script = f"""
        source "$KBS_CONFIG" && {kbs} validate >&2
        sed -i -e s/LimitRanger/AlwaysPullImages/ -e /APISERVER_EXTRA_ARGS/d "$KBS_CONFIG"
        {kbs} redeploy masters >&2
        {kbs} plan >&2
        {kbs} up --output json --set ADMISSION_CONTROL=Nope || test $? = 1
    """
    failure = json.loads(rig.run("bash", "-ec", script, quiet=True))
    unit = rig.sh(0, "systemctl cat kube-apiserver")
    assert "AlwaysPullImages" in unit and "--event-ttl" not in unit
    assert rig.restarted(before) == {(0, "kube-apiserver")}
    assert [problem["where"] for problem in failure["problems"]] == ["ADMISSION_CONTROL"]
    rig.kbs("plan")
