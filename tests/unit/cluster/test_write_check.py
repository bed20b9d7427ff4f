import pytest

from bootstrap.cluster.admission_errors import parse_rejection
from bootstrap.cluster.write_check import attribute_timeouts, find_regression, parse_write_check

DEAD = 'Internal error occurred: failed calling webhook "a.test": failed to call webhook: connection refused'
OTHER_DEAD = DEAD.replace("a.test", "b.test")
DENIED = 'admission webhook "a.test" denied the request: no'
QUOTA = 'pods "p" is forbidden: exceeded quota: team, requested: pods=1, used: pods=0, limited: pods=0'
LIMIT = 'pods "p" is forbidden: minimum cpu usage per Container is 100m, but request is 10m'
POLICY = "The pods \"p\" is invalid: : ValidatingAdmissionPolicy 'no' with binding 'all' denied request: false"
ALWAYS_DENY = 'configmaps "c" is forbidden: admission control is denying all modifications'
IMAGE_POLICY = 'pods "p" is forbidden: Post "https://127.0.0.1:1": connection refused'
TIMEOUT = "Timeout: request did not complete within requested timeout - context deadline exceeded"


def make_check(pod="", config_map="", binding=""):
    return parse_write_check(f"system-pod\t\ndefault-pod\t{pod}\nconfig-map\t{config_map}\nbinding\t{binding}\n")


@pytest.mark.parametrize(
    ("message", "cause", "source"),
    [
        (DEAD, "unreachable", "webhook a.test"),
        (DENIED, "denied", "webhook a.test"),
        (f"{DENIED}: {OTHER_DEAD}", "denied", "webhook a.test"),
        (POLICY, "denied", "ValidatingAdmissionPolicy no"),
        ("policy 'm' with binding 'all' denied request: x", "denied", "MutatingAdmissionPolicy m"),
        (QUOTA, "denied", "ResourceQuota team"),
        ("failed quota: team: must specify limits.ephemeral-storage", "denied", "ResourceQuota team"),
        (LIMIT, "denied", "a LimitRange"),
        ("cpu max limit to request ratio per Pod is 2, but no request is specified", "denied", "a LimitRange"),
        ('violates PodSecurity "restricted:latest": x', "denied", "PodSecurity restricted:latest"),
        (ALWAYS_DENY, "unknown", None),
    ],
)
def test_the_source_of_a_rejection_is_identified(message, cause, source):
    rejection = parse_rejection(message)
    assert (rejection.cause, rejection.source) == (cause, source)


def test_a_webhook_on_every_kind_is_one_warning_and_no_error():
    check = make_check(DEAD, DEAD)
    assert (check.error, len(check.rejections), len(check.warnings)) == (None, 2, 1)


@pytest.mark.parametrize(("config_map", "binding"), [(ALWAYS_DENY, "other"), (DEAD, ALWAYS_DENY)])
def test_a_failed_write_reports_the_api_servers_own_error(config_map, binding):
    assert ALWAYS_DENY in make_check(config_map=config_map, binding=binding).error


FAILED = make_check(ALWAYS_DENY, ALWAYS_DENY, ALWAYS_DENY)


@pytest.mark.parametrize(
    ("before", "after", "is_regression"),
    [
        (make_check(), make_check(), False),
        (make_check(DEAD, DEAD), make_check(DEAD, DEAD), False),
        (make_check(DEAD), make_check(OTHER_DEAD), False),
        (make_check(LIMIT), make_check(DEAD), False),
        (make_check(), make_check(POLICY, DENIED), False),
        (make_check(IMAGE_POLICY), make_check(IMAGE_POLICY), False),
        (None, make_check(DEAD, DEAD), False),
        (FAILED, make_check(DEAD), False),
        (make_check(), make_check(DEAD), True),
        (make_check(DENIED), make_check(DEAD), True),
        (make_check(QUOTA), make_check(DEAD), True),
        (make_check(DEAD), make_check(DEAD, OTHER_DEAD), True),
        (make_check(), make_check(IMAGE_POLICY), True),
        (None, make_check(IMAGE_POLICY), True),
        (make_check(DEAD, DEAD), FAILED, True),
        (FAILED, FAILED, True),
    ],
)
def test_only_what_the_change_broke_is_a_regression(before, after, is_regression):
    assert (find_regression(before, after) is not None) == is_regression


@pytest.mark.parametrize(("webhooks", "source"), [([], None), (["a.test", "b.test"], "webhook a.test or b.test")])
def test_a_timeout_is_attributed_to_webhooks_if_there_are_any(webhooks, source):
    (rejection,) = attribute_timeouts(make_check(TIMEOUT), webhooks).rejections.values()
    assert rejection.source == source
