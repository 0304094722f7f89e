"""`batchgauge doctor`, against real parts that work and that are broken."""

import json
import os
import re
import subprocess

import pytest

from batchgauge.limits import MIB
from batchgauge_cli.doctor import as_client, as_server, as_worker
from batchgauge_cli.doctor.examination import examine
from batchgauge_migrations import upgrade
from batchgauge_store import tokens
from batchgauge_worker.torch_build import TorchBuild
from harness.parts.nginx import Nginx, PlainNginx
from harness.parts.servers import free_port
from harness.service import COMMAND
from tests.support.nvml import FULL, build_nvml, loaded_nvml
from tests.support.sandbox import needs_sandbox


def failures(findings):
    """What each failed line says, by its check."""
    failed = [finding for finding in findings if finding.outcome == "fail"]
    assert all(finding.cure for finding in failed)
    return {finding.check: f"{finding.message} {finding.cure}" for finding in failed}


def only_failure(findings, check):
    found = failures(findings)
    assert list(found) == [check], found
    return found[check]


@pytest.fixture
def secret(api):
    return tokens.create(api.store, "ann", "read")[1]


def test_the_command_passes_a_sound_deployment_and_fails_a_wrong_token(
    nginx_installed, api, secret
):
    with Nginx([api.base_url.port], prefix="/perf", tls=True) as proxy:
        api.store.settings.public_url = proxy.url

        def doctor(*options):
            command = [*COMMAND, "doctor", "--url", proxy.url, *options]
            variables = {
                "SSL_CERT_FILE": str(proxy.ca_file),
                "BATCHGAUGE_DATA_DIR": str(api.store.settings.data_dir),
                "CUDA_VISIBLE_DEVICES": "",
            }
            return subprocess.run(
                command, env=os.environ | variables, capture_output=True, text=True, check=False
            )

        sound, wrong = doctor("--token", secret, "--json"), doctor("--token", "wrong")
    assert sound.returncode == 0, sound.stdout + sound.stderr
    outcomes = {line["check"]: line["outcome"] for line in json.loads(sound.stdout)["checks"]}
    passed = ["service", "tls", "token", "address", "uploads", "database", "broker", "storage"]
    assert outcomes.keys() == {*passed, "workers", "driver", "sandbox"}
    assert ({outcomes[check] for check in passed}, outcomes["workers"]) == ({"ok"}, "warn")
    assert wrong.returncode == 2
    assert re.search(r"^fail +token .*revoked.*\n +Set BATCHGAUGE_TOKEN", wrong.stdout, re.M)
    assert api.stored_files() == []


def test_each_fault_of_a_proxy_fails_its_own_line(nginx_installed, api):
    port = api.base_url.port
    with PlainNginx(port, prefix="/perf") as proxy:
        assert "token create" in only_failure(as_client.examine(proxy.url, None), "service")
        secret = tokens.create(api.store, "ann", "read")[1]
        found = failures(as_client.examine(proxy.url, secret))
        assert list(found) == ["address", "uploads"]
        assert f"BATCHGAUGE_PUBLIC_URL={proxy.url}" in found["address"]
        assert f"BATCHGAUGE_MAX_UPLOAD_BYTES={MIB} " in found["uploads"]
        api.store.settings.public_url, api.store.settings.max_upload_bytes = proxy.url, MIB
        assert failures(as_client.examine(proxy.url, secret)) == {}
    with Nginx([port], tls=True) as proxy:
        assert "SSL_CERT_FILE" in only_failure(as_client.examine(proxy.url, secret), "tls")
    assert "Can't reach" in only_failure(as_client.examine(proxy.url, secret), "service")


def test_each_fault_of_a_server_fails_its_own_line(postgres, redis_server, tmp_path, monkeypatch):
    database = postgres.create_database()
    monkeypatch.setenv("BATCHGAUGE_DATABASE_URL", database)
    monkeypatch.setenv("BATCHGAUGE_BROKER_URL", redis_server.url())
    assert "batchgauge migrate" in only_failure(as_server.examine(tmp_path), "database")
    upgrade(database)
    assert [finding.outcome for finding in as_server.examine(tmp_path)] == ["ok"] * 3
    for check, name, value in [
        ("database", "DATABASE_URL", f"{database}_absent"),
        ("broker", "BROKER_URL", f"redis://:hunter2@127.0.0.1:{free_port()}/0"),
        ("storage", "MIN_FREE_BYTES", str(2**60)),
    ]:
        with monkeypatch.context() as changed:
            changed.setenv(f"BATCHGAUGE_{name}", value)
            assert "hunter2" not in only_failure(as_server.examine(tmp_path), check)


def test_a_wrong_folder_or_setting_is_named_and_nothing_is_made(api, tmp_path, monkeypatch):
    assert "no data folder" in only_failure(as_server.examine(tmp_path / "absent"), "database")
    assert not (tmp_path / "absent").exists()
    monkeypatch.setenv("BATCHGAUGE_LEASE_S", "long")
    assert "BATCHGAUGE_LEASE_S" in only_failure(examine(str(api.base_url), None, None), "settings")


def test_an_old_driver_fails_its_line(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHGAUGE_SANDBOX", "off")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", FULL)
    monkeypatch.setattr(TorchBuild, "installed", lambda: TorchBuild("2.13.0", (13, 0)))
    with loaded_nvml(build_nvml(tmp_path)):
        assert [finding.outcome for finding in as_worker.examine()] == ["ok", "warn"]
        monkeypatch.setenv("STANDIN_NVML_OLD_DRIVER", "1")
        assert "needs driver 580" in only_failure(as_worker.examine(), "driver")


@needs_sandbox
def test_the_sandbox_is_tried(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("BATCHGAUGE_SANDBOX", "required")
    assert list(as_worker.examine())[-1].message == "All 5 protections are in force."
