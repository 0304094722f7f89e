"""`bisect`, `accept`, `--comment` and `webhook`, with the real child on a fake clock."""

import json
import zipfile

import pytest
import torch

from batchgauge import Client
from harness.models.networks import QUICK, mlp, trace
from harness.parts.receiver import receiver
from harness.service import STANDIN, embedded_service
from harness.waiting import until
from tests.support.code_hosts import GitHub

NO_CI = dict.fromkeys(("CI_MERGE_REQUEST_IID", "GITHUB_STEP_SUMMARY", "GITHUB_HEAD_REF"), "")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Five commits on main. The fake clock follows the file's size, so c3 is about 20% slower."""
    folder = tmp_path_factory.mktemp("commits")
    child = STANDIN | {"BATCHGAUGE_CHILD_MODULE": "harness.children.fake_clock"}
    with embedded_service(folder, **child) as service, Client(service.url) as client:
        for number in (0, 1, 2, 3, 4, 1):
            path = trace(folder / f"c{number}.pt", mlp(), torch.ones(1, 8))
            with zipfile.ZipFile(path, "a") as archive:
                archive.writestr(
                    f"c{number}/extra/padding", bytes(1_200_000 if number >= 3 else 10**6)
                )
            labels = {"branch": "main", "commit": f"c{number}ffff"}
            config = QUICK | {"name": "net", "batch_sizes": [1], "labels": labels}
            assert client.submit(path, config).wait().status == "succeeded"
        yield service


def run(service, *arguments, code=0, **variables):
    done = service.command(*arguments, BATCHGAUGE_URL=service.url, **NO_CI | variables)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def test_bisect_finds_the_commit_and_leaves_the_history_alone(service):
    before = service.http.get("/history?name=net").json()
    done = run(service, "bisect", "--name", "net", "--good", "c0", "--bad", "c4", "--json")
    answer = json.loads(done.stdout)
    assert (answer["commit"], answer["last_good"], answer["sure"]) == ("c3ffff", "c2ffff", True)
    assert [job["commit"] for job in answer["jobs"]] == ["c4ffff", "c2ffff", "c3ffff"]
    assert service.http.get("/history?name=net").json() == before


@pytest.mark.parametrize(
    ("good", "bad", "code", "words"),
    [
        ("c0", "c1", 1, "No slowdown"),
        ("c3", "c1", 2, "earlier commit"),
        ("c", "c4", 2, "more of it"),
        ("c0", "x", 2, "No job"),
    ],
)
def test_bisect_without_an_answer(service, good, bad, code, words):
    done = run(service, "bisect", "--name", "net", "--good", good, "--bad", bad, code=code)
    assert words in done.stdout + done.stderr


def test_a_failed_gate_is_commented_on_sent_and_accepted(service, tmp_path):
    github, events = GitHub(), []
    submit = ("submit", "c3.pt", "--name=net", "--branch=pr", "--commit=new", "--set=repeat=3")
    with receiver(github) as url, receiver(lambda r: (events.append(r) or 200, {}, {})) as hook:
        added = json.loads(
            run(service, "webhook", "add", hook, "--event=gate.failed", "--json").stdout
        )
        variables = github.variables(url, tmp_path) | {"GITHUB_OUTPUT": tmp_path / "outputs"}
        run(service, *submit, "--baseline-commit=c0", "--comment-on-failure", code=1, **variables)
        until(lambda: events, "the webhook")
        assert hook in run(service, "webhook", "list", COLUMNS=300).stdout
        run(service, "webhook", "remove", added["id"])
        github.faults = [(403, {}, {})]
        done = run(service, *submit, "--baseline=c3.pt", "--comment", **variables)
    assert "pull-requests: write" in done.stderr and "identical files" in " ".join(
        done.stdout.split()
    )
    (job,) = json.loads(
        run(service, "jobs", "--verdict=fail", "--label=branch=pr", "--json").stdout
    )["jobs"]
    (comment,) = github.comments
    assert f"({service.url}/ui/jobs/{job['id']})" in comment["body"]
    assert "baseline-commit=c0ffff\n" in (tmp_path / "outputs").read_text()
    assert json.loads(run(service, "accept", job["id"], "--json").stdout)["accepted_at"]
