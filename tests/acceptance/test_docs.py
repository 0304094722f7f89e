"""The manual's examples and the CI recipes, run against a real service.

A `yaml` block is a config, unless its first line is a comment that names another kind of file.
An `sh` or `python` block below the line `<!-- test -->`, or `<!-- test: exit N -->`, is run in a
folder with model.pt, baseline.pt and model.nav. $JOB is a job that has succeeded.
"""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

import batchgauge
from batchgauge.config.load import parse_config
from harness.models.pretrained import save_folder
from harness.service import ROOT, embedded_service
from tests.support.cases import good_file
from tests.support.hub import serving_hub

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
BLOCK = re.compile(
    r"^(?P<mark><!-- test(?:: exit (?P<exit>\d+))? -->\n+)?"
    r"```(?P<language>\w*)\n(?P<code>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)
BASH = ["bash", "-euo", "pipefail", "-c"]
INTERPRETERS = {"sh": BASH, "bash": BASH, "python": [sys.executable, "-c"]}
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


def blocks(page: Path) -> list[re.Match]:
    return list(BLOCK.finditer(page.read_text()))


def require(program: str) -> None:
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    (folder / "model.pt").write_bytes(good_file())
    with embedded_service(folder) as service, batchgauge.Client(service.url) as client:
        job = client.submit(folder / "model.pt", {"batch_sizes": [1, 2]}).wait()
        assert job.status == "succeeded", job.error
        yield {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "BATCHGAUGE_URL": service.url,
            "BATCHGAUGE_TOKEN": "",
            "JOB": job.id,
        }


@pytest.fixture
def run(variables, tmp_path):
    for name in ("model.pt", "baseline.pt"):
        shutil.copy(Path(variables["HOME"], "model.pt"), tmp_path / name)
    with zipfile.ZipFile(tmp_path / "baseline.pt", "a") as baseline:
        baseline.comment = b"The same model, in another file."
    shutil.copy(ROOT / "tests/data/navigator/mlp.nav", tmp_path / "model.nav")

    def run_there(*command, code=0, **more) -> str:
        done = subprocess.run(
            command, cwd=tmp_path, env=variables | more, capture_output=True, text=True
        )
        assert done.returncode == code, f"{command[-1]}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    return run_there


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_configs_parse_and_links_lead_somewhere(page):
    for block in blocks(page):
        if block["language"] == "yaml":
            is_other = re.match(r"# \S+\.ya?ml\b", block["code"])
            (yaml.safe_load if is_other else parse_config)(block["code"])
    text = page.read_text()
    assert text.count("<!-- test") == sum(bool(block["mark"]) for block in blocks(page))
    links = re.findall(r"\]\((?!\w+:)([^)#\s]+)", BLOCK.sub("", text))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "<!-- test" in page.read_text() and page != TUTORIAL],
    ids=lambda page: page.name,
)
def test_marked_examples_run(page, run, variables):
    run_examples(page, run, variables)


def test_the_tutorial_runs_on_tiny_models_of_the_same_names(run, variables, tmp_path):
    for name, layers in (("L6", 1), ("L12", 3)):
        folder = tmp_path / f"hub/sentence-transformers/all-MiniLM-{name}-v2"
        save_folder(folder, "encoder", num_hidden_layers=layers)
    with serving_hub(tmp_path / "hub") as hub:
        printed = run_examples(TUTORIAL, run, variables, HF_ENDPOINT=hub)
    assert "slower than the baseline" in printed
    assert "triton-repository.zip" in printed


def run_examples(page, run, variables, **more) -> str:
    address = variables["BATCHGAUGE_URL"].removeprefix("http://")
    printed = ""
    for block in blocks(page):
        if block["mark"]:
            code = re.sub(r"(localhost|127\.0\.0\.1):8000", address, block["code"])
            exit_code = int(block["exit"] or 0)
            printed += run(*INTERPRETERS[block["language"]], code, code=exit_code, **more)
    return " ".join(printed.split())


def test_the_curl_recipe(run, tmp_path):
    require("jq")
    recipe = ROOT / "examples/ci/curl.sh"
    (tmp_path / "gate.yaml").write_text("gate: {max_slowdown_percent: 900, min_throughput: 1e15}")
    assert "gate failed" in run(recipe, "model.pt", "baseline.pt", "gate.yaml", code=1)
    run(recipe, "gate.yaml", "baseline.pt", code=2)


def test_the_gitlab_recipe(run, tmp_path):
    job = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())["performance"]
    [code] = job["allow_failure"]["exit_codes"]
    run(*BASH, *job["script"], code=code, CI_DEFAULT_BRANCH="new", CI_COMMIT_BRANCH="first")
    assert (tmp_path / job["artifacts"]["reports"]["junit"]).exists()


@pytest.mark.parametrize(
    ("inputs", "code", "verdict"),
    [
        (
            {"args": "--min-throughput=1e15\n\n--label=note=two words\n", "comment": "true"},
            1,
            "fail",
        ),
        ({"baseline-branch": "$(touch injected)", "baseline-passing": "true"}, 3, "inconclusive"),
        ({"baseline-branch": "none", "fail-on-inconclusive": "false"}, 0, "inconclusive"),
    ],
)
def test_the_actions_submitting_step(run, variables, tmp_path, inputs, code, verdict):
    step = ACTION["runs"]["steps"][-1]
    given = {key: spec.get("default", "") for key, spec in ACTION["inputs"].items()} | inputs
    given |= {"model": "model.pt", "name": 'a "b" `c`', "url": variables["BATCHGAUGE_URL"]}
    given |= {"python-path": sys.executable, "github-token": ""}
    environment = {key: given[re.search(r"puts\.(\S+)", v)[1]] for key, v in step["env"].items()}
    (tmp_path / "batchgauge").symlink_to(Path(sys.executable).parents[1])
    outputs = tmp_path / "outputs"
    environment |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(outputs)}
    run("bash", "-eo", "pipefail", "-c", step["run"], code=code, **environment)
    written = dict(line.split("=", 1) for line in outputs.read_text().splitlines())
    assert (written.keys(), written["verdict"]) == (ACTION["outputs"].keys(), verdict)
    assert Path(written["reports"], "junit.xml").exists()
    assert not (tmp_path / "injected").exists()


def test_every_job_of_the_gitlab_recipe_runs_in_a_merge_request():
    jobs = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())
    for name in ("performance", *jobs["performance"]["needs"]):
        assert "merge_request_event" in jobs[jobs[name]["extends"]]["rules"][0]["if"]


def test_the_action_never_puts_an_expression_in_a_script():
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])


def test_actionlint_accepts_the_action_and_its_example(tmp_path):
    require("actionlint")
    workflows = tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path)
    example = (ROOT / "examples/ci/github.yml").read_text()
    (workflows / "example.yml").write_text(example.replace("OWNER/batchgauge@main", "./"))
    # actionlint reads only an action's metadata, so its steps are also given to it as a workflow.
    steps = {
        "on": {"workflow_call": {"inputs": {key: {"type": "string"} for key in ACTION["inputs"]}}},
        "jobs": {"steps": {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}},
    }
    (workflows / "steps.yml").write_text(yaml.safe_dump(steps))
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
