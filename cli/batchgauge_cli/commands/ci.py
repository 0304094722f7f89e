"""Reads the branch and commit from a CI system's environment."""

import json
from collections.abc import Mapping
from pathlib import Path


def ci_labels(environment: Mapping[str, str]) -> dict[str, str]:
    """`branch` and `commit`, from GitHub Actions' or GitLab CI's variables.

    A fork's branch is named `owner:branch`, so that its `main` never becomes the baseline of ours.
    """
    labels = {
        "branch": _github_branch(environment) or _gitlab_branch(environment),
        "commit": environment.get("GITHUB_SHA") or environment.get("CI_COMMIT_SHA"),
    }
    return {key: value for key, value in labels.items() if value}


def _github_branch(environment: Mapping[str, str]) -> str | None:
    if branch := environment.get("GITHUB_HEAD_REF"):
        try:
            request = json.loads(Path(environment["GITHUB_EVENT_PATH"]).read_bytes())[
                "pull_request"
            ]
            is_fork = request["head"]["repo"]["id"] != request["base"]["repo"]["id"]
            owner = request["head"]["user"]["login"]
        except (OSError, ValueError, KeyError, TypeError):
            is_fork, owner = branch == environment.get("GITHUB_BASE_REF"), "fork"
        return f"{owner}:{branch}" if is_fork else branch
    ref = environment.get("GITHUB_REF", "")
    if environment.get("GITHUB_REF_TYPE") == "tag" or ref.startswith("refs/tags/"):
        return None
    return environment.get("GITHUB_REF_NAME") or ref.removeprefix("refs/heads/")


def _gitlab_branch(environment: Mapping[str, str]) -> str | None:
    if branch := environment.get("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME"):
        source = environment.get("CI_MERGE_REQUEST_SOURCE_PROJECT_PATH")
        is_fork = source and source != environment.get("CI_MERGE_REQUEST_PROJECT_PATH")
        return f"{source}:{branch}" if is_fork else branch
    if environment.get("CI_COMMIT_TAG"):
        return None
    return environment.get("CI_COMMIT_BRANCH") or environment.get("CI_COMMIT_REF_NAME")
