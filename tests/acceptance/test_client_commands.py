"""The client and its commands against a real service. Labels steer its stand-in child."""

import json
import os
import pty
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest

import batchgauge
from harness.service import COMMAND, STANDIN, Service, embedded_service
from harness.waiting import until

NAVIGATOR = Path(__file__).parents[1] / "data/navigator"
MODEL = NAVIGATOR / "mlp.nav"
TOKEN = "a-token-for-the-tests-of-the-client"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with embedded_service(folder, BATCHGAUGE_ADMIN_TOKEN=TOKEN, **STANDIN) as running:
        yield running


@pytest.fixture
def client(service):
    with batchgauge.Client(service.url, TOKEN) as connected:
        yield connected


def start(service, *arguments, stderr=subprocess.PIPE, **variables) -> subprocess.Popen:
    environment = {"BATCHGAUGE_URL": service.url, "BATCHGAUGE_TOKEN": TOKEN} | variables
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        env={"PATH": os.environ["PATH"], "PYTHONUTF8": "1", **environment},
        cwd=service.folder,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        # A shell makes its background jobs, and so their children, ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def run(service, *arguments, code=0, **variables) -> tuple[str, str]:
    process = start(service, *arguments, **variables)
    out, err = process.communicate()
    assert process.returncode == code, out + err
    assert "Traceback" not in err
    return out, err


def running_job(client, name):
    return until(lambda: client.jobs(name=name, status="running").jobs, "the job to run")[0]


def test_the_python_client(client, tmp_path):
    sent = []
    options = {"idempotency_key": "once", "on_upload": lambda *update: sent.append(update)}
    model = NAVIGATOR / "text.nav"
    job = client.submit(model, {"labels": {"points": 3}}, **options)
    assert sent[-1] == (model, model.stat().st_size, model.stat().st_size)
    [runner] = job.results().models["torchscript"].runners.values()
    assert [result.batch_size for result in runner.detailed[0]] == [1, 2, 3]
    assert (job.status, job.verdict, job.state.name) == ("succeeded", None, "text.nav")
    assert "pid" in job.download(job.report().files[0].name, tmp_path).read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["timings.json"]

    sent.clear()
    assert client.submit(model, {"labels": {"points": 3}}, **options).id == job.id
    assert client.submit(model, on_upload=options["on_upload"]).wait().id != job.id
    assert not sent


def test_waiting_has_a_timeout_and_a_cancelled_job_keeps_its_points(client):
    job = client.submit(MODEL, {"labels": {"then": "spin"}})
    until(lambda: len(job.report(partial=True).points) == 2, "the points")
    with pytest.raises(TimeoutError):
        job.wait(0.05)
    assert job.cancel().wait().status == "cancelled"
    with pytest.raises(batchgauge.ServiceError) as caught:
        job.results()
    assert caught.value.code == "job_cancelled"
    assert job.results(partial=True).models


def test_submit_in_a_ci(service, client, tmp_path):
    (tmp_path / "config.yaml").write_bytes("name: file\r\nseed: 7\r\n".encode("utf-16"))
    summary = tmp_path / "summary"
    summary.write_text("earlier\n")
    out, err = run(
        service,
        *("submit", MODEL, "--config", tmp_path / "config.yaml", "--name", "[red]ci"),
        *(f"--{kind}={tmp_path}/new/{kind}" for kind in ("junit", "bencher", "markdown")),
        GITHUB_STEP_SUMMARY=str(summary),
        GITHUB_REF_NAME="main",
        GITHUB_SHA="0123456",
    )
    [job] = client.jobs(name="[red]ci").jobs
    assert (job.labels, job.config["seed"]) == ({"branch": "main", "commit": "0123456"}, 7)
    assert "[red]ci" in out and "2,000" in out
    assert job.id in err and "\x1b" not in out + err
    assert ElementTree.parse(tmp_path / "new/junit").find(".//testcase") is not None
    assert json.loads((tmp_path / "new/bencher").read_text())
    assert summary.read_text() == "earlier\n\n" + (tmp_path / "new/markdown").read_text()

    out, err = run(service, "submit", MODEL, "--json")
    assert "upload skipped" in err
    assert json.loads(out)["results"]["models"]


def test_a_terminal_gets_a_progress_bar(service):
    ours, theirs = pty.openpty()
    arguments = ("submit", MODEL, "--label", "seconds=0.8")
    with start(service, *arguments, stderr=theirs, TERM="xterm") as process:
        os.close(theirs)
        drawn = b""
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                drawn += chunk
    assert process.returncode == 0
    assert "\N{BOX DRAWINGS HEAVY HORIZONTAL}" in drawn.decode()


def test_looking_at_a_job(service, client, tmp_path):
    job = client.submit(MODEL, {"name": "seen", "labels": {"then": "print_bytes"}}).wait()
    assert job.id in run(service, "jobs", "--name", "seen")[0]
    assert json.loads(run(service, "jobs", "--json", "--limit", 1)[0])["jobs"][0]["id"] == job.id
    assert "TorchScriptCPU" in run(service, "show", job.id, PYTHONIOENCODING="ascii")[0]
    assert "1.00 ms" in run(service, "results", job.id)[0]
    assert run(service, "results", job.id, "--format", "csv")[0].count("torchscript,") == 2
    assert "nul" in run(service, "logs", job.id)[0]
    assert "already succeeded" in run(service, "cancel", job.id)[0]
    assert "idle" in run(service, "workers")[0]
    assert Path(run(service, "download", job.id, "--to", tmp_path)[0].strip()).exists()
    assert "--force" in run(service, "download", job.id, "--to", tmp_path, code=2)[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["submit", "absent.pt"], "absent.pt"),
        (["submit", NAVIGATOR], "upload it alone"),
        (["submit", NAVIGATOR / "mlp.results.yaml"], "not a model"),
        (["submit", MODEL, "--set", "batch_size=4"], "Did you mean `batch_sizes`"),
        (["submit", MODEL, "--max-p99", ""], "max_p99_latency_ms"),
        (["submit", MODEL, "--label", "then=crash"], "FAILED"),
        (["submit", MODEL, "--token", "wrong"], "BATCHGAUGE_TOKEN"),
        (["show", "nothing"], "nothing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_and_failed_jobs_exit_2(service, arguments, words):
    assert words in "".join(run(service, *arguments, code=2))


def test_an_unreachable_service_exits_4(tmp_path):
    with Service(tmp_path) as never_started:
        assert never_started.url in run(never_started, "submit", MODEL, "--retry-for", 0, code=4)[1]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_submit_cancels_its_job(service, client, stop):
    process = start(service, "submit", MODEL, "--name", stop.name, "--label", "then=spin")
    job = running_job(client, stop.name)
    process.send_signal(stop)
    process.communicate()
    assert (process.returncode, client.job(job.id).wait(60).status) == (2, "cancelled")


def test_submit_rides_out_a_restart_of_the_api(tmp_path):
    with Service(tmp_path, **STANDIN) as service, batchgauge.Client(service.url) as client:
        service.migrate()
        api = service.start_api()
        service.wait_until_ready(workers=0)
        with start(service, "submit", MODEL, BATCHGAUGE_TOKEN="") as process:
            next(line for line in process.stderr if "queued" in line)
            api.kill()
            next(line for line in process.stderr if "Trying again" in line)
            api.start()
            service.start_worker("late")
            assert "SUCCEEDED" in process.stdout.read()
        assert (process.returncode, len(client.jobs().jobs)) == (0, 1)
