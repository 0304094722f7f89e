"""The branch and commit labels, read from a CI's variables."""

import json

import pytest

from batchgauge_cli.commands.ci import ci_labels

MERGE_REQUEST = {
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "main",
    "CI_MERGE_REQUEST_PROJECT_PATH": "us/app",
}


@pytest.mark.parametrize(
    ("variables", "labels"),
    [
        ({}, {}),
        (
            {"GITHUB_HEAD_REF": "", "GITHUB_REF_NAME": "main", "GITHUB_SHA": "0123"},
            {"branch": "main", "commit": "0123"},
        ),
        ({"GITHUB_HEAD_REF": "fix", "GITHUB_REF_NAME": "7/merge"}, {"branch": "fix"}),
        ({"GITHUB_REF_NAME": "main", "GITHUB_REF_TYPE": "tag"}, {}),
        ({"CI_COMMIT_BRANCH": "dev", "CI_COMMIT_SHA": "1e10"}, {"branch": "dev", "commit": "1e10"}),
        ({"CI_COMMIT_REF_NAME": "v1", "CI_COMMIT_TAG": "v1"}, {}),
        (MERGE_REQUEST | {"CI_MERGE_REQUEST_SOURCE_PROJECT_PATH": "us/app"}, {"branch": "main"}),
        (MERGE_REQUEST | {"CI_MERGE_REQUEST_SOURCE_PROJECT_PATH": "x/y"}, {"branch": "x/y:main"}),
    ],
)
def test_labels_from_a_ci(variables, labels):
    assert ci_labels(variables) == labels


def test_a_github_forks_main_is_not_ours(tmp_path):
    head, base = {"repo": {"id": 2}, "user": {"login": "them"}}, {"repo": {"id": 1}}
    (tmp_path / "event").write_text(json.dumps({"pull_request": {"head": head, "base": base}}))
    variables = {"GITHUB_HEAD_REF": "main", "GITHUB_EVENT_PATH": str(tmp_path / "event")}
    assert ci_labels(variables) == {"branch": "them:main"}
