import json
import logging
import re
import signal
import sys

import psutil
import pytest
from typer.testing import CliRunner

from batchgauge_cli.main import app
from batchgauge_store.settings import Settings
from batchgauge_worker.settings import WorkerSettings
from harness.deployment import Deployment
from harness.service import ROOT
from harness.waiting import is_gone, until
from tests.support.nvml import BARE, FULL, build_nvml


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHGAUGE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))


def test_a_token_is_made_listed_and_revoked(command):
    secret = command("token", "create", "--owner", "ci", "--scope", "read").stdout.strip()
    [token] = json.loads(command("token", "list", "--json").stdout)["tokens"]
    assert (secret[:3], token["owner"], token["scope"]) == ("bg_", "ci", "read")
    table = command("token", "list").stdout
    assert (token["id"] in table, secret in table) == (True, False)
    assert command("token", "revoke", token["id"]).exit_code == 0
    assert json.loads(command("token", "list", "--json").stdout)["tokens"][0]["revoked_at"]


def test_a_token_is_not_made_in_a_folder_that_nobody_chose(command, monkeypatch, tmp_path):
    monkeypatch.delenv("BATCHGAUGE_DATA_DIR")
    monkeypatch.chdir(tmp_path)
    result = command("token", "create", "--owner", "ci")
    assert (result.exit_code, "--data" in result.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_a_backup_is_restored_into_another_folder(command, tmp_path):
    command("token", "create", "--owner", "ci")
    assert command("backup", tmp_path / "backup").exit_code == 0
    assert command("restore", tmp_path / "backup", "--data", tmp_path / "new").exit_code == 0
    assert "ci" in command("token", "list", "--data", tmp_path / "new").stdout


@pytest.mark.parametrize(
    ("arguments", "variables", "told"),
    [
        ("worker --device tpu", {}, "cuda:N"),
        ("worker --device cpu", {"BATCHGAUGE_SANDBOX": "yes"}, "BATCHGAUGE_SANDBOX: "),
        ("migrate", {"BATCHGAUGE_DATABASE_URL": "mysql://u:hunter2@x"}, "postgresql://"),
        ("token revoke 1234", {}, "token list"),
        ("token create --owner [red]", {}, "'[red]' cannot be"),
        ("restore nowhere", {}, "has no batchgauge.db"),
    ],
)
def test_a_mistake_is_named(command, monkeypatch, arguments, variables, told):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = command(*arguments.split())
    assert (result.exit_code, told in result.stderr) == (2, True), result.output
    assert "hunter2" not in result.output


def test_a_base_install_says_which_extra_to_add(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "batchgauge_worker.main", None)
    assert "pip install 'batchgauge[worker]'" in command("worker", "--device", "cpu").stderr


def test_the_manual_lists_every_setting():
    manual = (ROOT / "docs/operating.md").read_text()
    listed = set(re.findall(r"^\| `([A-Z_]+)` \|", manual, re.MULTILINE))
    assert listed == {name.upper() for name in Settings.model_fields | WorkerSettings.model_fields}


def start_serve(service, workers=1):
    serve = service.start("serve", "serve", "--port", service.port)
    service.wait_until_ready(workers)
    return serve


def test_serve_replaces_a_dead_worker_and_leaves_nothing_behind(tmp_path):
    with Deployment(tmp_path, BATCHGAUGE_DEFAULT_DEVICE="") as service:
        serve = start_serve(service)
        job_id = service.submit(then="spin")
        service.running(job_id)
        [worker] = psutil.Process(serve.process.pid).children()
        worker.kill()

        for attempt, number in [(2, signal.SIGTERM), (3, signal.SIGKILL)]:
            until(lambda n=attempt: service.job(job_id).attempts == n, "the next attempt")
            service.running(job_id)
            family = psutil.Process(serve.process.pid).children(recursive=True)
            serve.process.send_signal(number)
            assert serve.process.wait(60) == (0 if number == signal.SIGTERM else -number)
            until(lambda f=family: all(is_gone(p.pid) for p in f), "serve's processes to end")
            assert service.job(job_id).status == "queued"
            if number == signal.SIGTERM:
                serve.start()


def test_serve_starts_a_worker_for_each_gpu(tmp_path):
    nvml = {"LD_LIBRARY_PATH": build_nvml(tmp_path).parent, "CUDA_VISIBLE_DEVICES": "1,0"}
    with Deployment(tmp_path, BATCHGAUGE_DEFAULT_DEVICE="", **nvml) as service:
        start_serve(service, workers=2)
        pinned = {w["device_id"]: w["versions"]["visible"] for w in service.working()}
        assert pinned == {FULL: FULL, BARE: BARE}
        assert service.ended(service.submit()).config["target_device"] == "cuda"


def test_serve_ends_when_no_worker_can_start(tmp_path):
    unmeetable = {"BATCHGAUGE_CHILD_MODULE": "no_such_child"}
    with Deployment(tmp_path, **unmeetable) as service:
        done = service.command("serve", "--port", service.port)
    assert done.returncode == 2
    assert "no_such_child" in done.stderr
    assert "No worker could start" in done.stderr
