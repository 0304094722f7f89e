"""The service on the lowest versions that it allows. scripts/test-lowest runs this."""

import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.version import Version

import batchgauge
from batchgauge_cli.main import app
from harness.models.networks import QUICK
from harness.models.pretrained import save_folder
from harness.parts.managed import S3
from harness.service import service_in_parts
from tests.support.whole_jobs import run_a_job_of_each_kind

TOKEN = "a" * 32


@pytest.fixture(scope="module")
def service(tmp_path_factory, postgres, redis_server):
    with (
        S3() as s3,
        service_in_parts(
            tmp_path_factory.mktemp("service"),
            BATCHGAUGE_ADMIN_TOKEN=TOKEN,
            BATCHGAUGE_DATABASE_URL=postgres.create_database(),
            BATCHGAUGE_BROKER_URL=redis_server.url(),
            **s3.variables(),
        ) as started,
    ):
        yield started


def succeeds(service, *arguments):
    done = service.command(*arguments, BATCHGAUGE_URL=service.url, BATCHGAUGE_TOKEN=TOKEN)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_lowest_versions_are_the_ones_installed():
    wanted = dict(line.split("==") for line in Path(sys.prefix, "lowest.txt").read_text().split())
    installed = {name: Version(Version(version(name)).public) for name in wanted}
    assert installed == {name: Version(number) for name, number in wanted.items()}


def test_every_command_has_its_help(service):
    names = [each.name or each.callback.__name__ for each in app.registered_commands]
    for command in ([], ["token", "create"], ["webhook"], *([name] for name in names)):
        assert "Usage:" in succeeds(service, *command, "--help")


def test_jobs_run_and_their_pages_open(service, tmp_path):
    with batchgauge.Client(service.url, TOKEN) as client:
        job = run_a_job_of_each_kind(client, tmp_path)
    route = f"/jobs/{job.id}"
    for path in ("/", "/docs", "/openapi.json", "/metrics", f"/ui{route}", f"{route}/events"):
        assert service.http.get(path).status_code == 200, path
    form = {"package": (tmp_path / "model.pt").read_bytes()}
    assert service.http.post("/jobs", files=form, data={"config": "repeat: 3"}).status_code == 202


def test_a_transformers_folder_runs_from_the_command(service, tmp_path):
    save_folder(tmp_path / "encoder", "encoder")
    (tmp_path / "config.yaml").write_text(str(QUICK | {"batch_sizes": [1]}))
    succeeds(service, "submit", tmp_path / "encoder", "--config", tmp_path / "config.yaml")


def test_the_embedded_database_and_backups_work(service, tmp_path):
    succeeds(service, "doctor")
    succeeds(service, "backup", tmp_path / "backup")
    embedded = {"BATCHGAUGE_DATABASE_URL": "", "BATCHGAUGE_DATA_DIR": tmp_path / "data"}
    embedded["BATCHGAUGE_STORAGE_URL"] = ""
    done = service.command("restore", tmp_path / "backup", **embedded)
    assert done.returncode == 0, done.stderr
