"""Schemathesis against the description, on Postgres, which is the stricter about text."""

import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from batchgauge_migrations import upgrade
from batchgauge_store.errors import NotFound
from batchgauge_store.queue import jobs
from batchgauge_store.settings import Settings
from harness.api import script_archive, serving
from harness.records.jobs import run_next

# Most requests get a real job and a real file, so that they reach past the first lookup.
CONFIG = """
[dictionaries.job]
values = [{job}]
[dictionaries.file]
values = [{file}]
[parameters]
"path.job_id" = {{ dictionary = "job", probability = 0.8 }}
"path.sha256" = {{ dictionary = "file", probability = 0.5 }}
"body.package" = {{ dictionary = "file", probability = 0.9 }}
[[operations]]
include-operation-id = "delete_job"
parameters = {{ "path.job_id" = {spare} }}
"""
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"


@contextmanager
def ending_every_job(store):
    """Otherwise `?wait` and the event stream would wait for a worker."""
    done = threading.Event()

    def end_jobs():
        while not done.wait(0.1):
            for job in jobs.waiting(store):
                with suppress(NotFound):
                    jobs.cancel(store, job.id)

    thread = threading.Thread(target=end_jobs)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_no_request_gets_a_500_or_an_answer_outside_the_description(postgres, tmp_path):
    settings = Settings(
        data_dir=tmp_path, database_url=postgres.create_database(), default_device="cpu"
    )
    upgrade(settings.database)
    with serving(settings) as api, ExitStack() as stack:
        api.accepted()
        known = {
            "job": run_next(api.store),
            "spare": api.accepted()["id"],
            "file": api.upload(script_archive()),
        }
        stack.enter_context(ending_every_job(api.store))
        config = CONFIG.format(**{name: json.dumps(value) for name, value in known.items()})
        (tmp_path / "schemathesis.toml").write_text(config)
        command = [
            Path(sys.executable).with_name("schemathesis"),
            *("run", str(api.base_url.join("/openapi.json")), "--phases=coverage,fuzzing"),
            # The service would post to whatever address was made up.
            "--exclude-operation-id=add_webhook",
            f"--checks={CHECKS},response_schema_conformance",
            f"--max-examples={os.environ.get('BATCHGAUGE_FUZZ_EXAMPLES', 10)}",
            *("--seed=1", "--suppress-health-check=all", "--generation-database=none"),
        ]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr[-2000:]
