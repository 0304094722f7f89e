import time
from functools import partial

import pytest

from batchgauge.errors import BatchgaugeError
from batchgauge_cli.history.comments import find_thread, update_comment
from harness.parts.receiver import receiver
from tests.support.code_hosts import GitHub, GitLab


@pytest.fixture(params=[GitHub, GitLab])
def host(request, tmp_path):
    host = request.param()
    host.slept = []
    with receiver(host) as url:
        thread = find_thread(host.variables(url, tmp_path))
        host.update = partial(update_comment, thread, sleep=host.slept.append)
        yield host


def texts(host):
    own = (comment for comment in host.comments if comment[host.AUTHOR] == host.ME)
    return [comment["body"].partition("\n")[2] for comment in own]


def test_each_model_keeps_one_comment_beyond_the_first_page(host):
    for _ in range(230):
        host.add("Looks good.", {"id": 2, "type": "User"})
    for name, text in (("a", "first"), ("b", "other"), ("a", "second")):
        host.update(name, text)
    assert texts(host) == ["second", "other"]


def test_a_persons_copy_of_the_comment_is_left_alone(host):
    host.update("a", "first")
    host.comments[0][host.AUTHOR] = {"id": 2, "type": "User"}
    host.update("a", "second")
    assert host.comments[0]["body"].endswith("first") and texts(host) == ["second"]


def test_a_pass_starts_no_comment_but_clears_a_failure(host):
    assert not host.update("a", "passed", create=False)
    host.update("a", "failed")
    host.update("a", "passed", create=False)
    assert texts(host) == ["passed"]


def test_a_long_report_is_cut_to_the_limit(host):
    host.update("a", "x" * 1_100_000)
    assert len(host.comments[0]["body"]) == host.MOST


def test_rate_limits_are_waited_for_and_a_lost_answer_doubles_nothing(host):
    spent = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 40}
    secondary = {"message": "You have exceeded a secondary rate limit."}
    host.faults = [
        (429, {"Retry-After": 7}, {}),
        (403, spent, {}),
        (403, {}, secondary),
        (None, {}, {}),
    ]
    host.update("a", "report")
    assert texts(host) == ["report"]
    assert host.slept == [7, pytest.approx(35, abs=7), 60, 8]


@pytest.mark.parametrize("fault", [(403, {}, {"message": "No."}), (429, {"Retry-After": 3600}, {})])
def test_a_refusal_or_a_long_limit_is_not_waited_for(host, fault):
    host.faults = [fault]
    with pytest.raises(BatchgaugeError, match=str(fault[0])) as raised:
        host.update("a", "report")
    assert (host.slept, bool(raised.value.hint)) == ([], fault[0] == 403)
