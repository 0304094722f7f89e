"""A program written against release 0.1.0. It must keep working, so it is never edited.

    python client_script.py URL MODELS [DEVICE]

MODELS is a folder with small.pt and large.pt. It prints the ids of its jobs as JSON. Every request
has an idempotency key, so a second run reads the jobs of the first.
"""

import hashlib
import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import batchgauge

url, models = sys.argv[1], Path(sys.argv[2])
device = sys.argv[3] if len(sys.argv) > 3 else "cpu"
QUICK = {"name": "net", "target_device": device, "batch_sizes": [1, 2], "warmup": 1, "repeat": 5}
QUICK |= {"threads": 1}


def run(client, key, model, **config):
    key = f"{models.name}-{device}-{key}"
    job = client.submit(models / model, QUICK | config, idempotency_key=key).wait(timeout_s=500)
    for record in (job.state, job.report(), job.audit()):
        assert pickle.loads(pickle.dumps(record)) == record
    return job


def command(*arguments):
    main = "from batchgauge_cli.main import main; main()"
    line = [sys.executable, "-P", "-c", main, *arguments, "--url", url]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


with batchgauge.Client(url) as client, tempfile.TemporaryDirectory() as downloads:
    fixed = run(client, "fixes", "small.pt", labels={"branch": "main"}, try_fixes=True)
    assert (fixed.status, fixed.verdict, fixed.error) == ("succeeded", None, None), fixed.logs()
    results = fixed.results().to_dict()
    runner = results["models"]["torchscript"]["runners"][f"TorchScript{device.upper()}"]
    assert runner["status"] == "OK"
    assert [(p["batch_size"], p["request_count"]) for p in runner["detailed"][0]] == [
        (1, 5),
        (2, 5),
    ]
    assert fixed.results_text("csv").count("\n") == 3
    assert "samples_data:" in fixed.results_text("yaml")
    report = fixed.report()
    assert report.schema_version == 1
    assert report.model.parameters > 0
    assert report.layers
    assert any(fix.status == "measured" and fix.speedup > 0 and fix.code for fix in report.fixes)
    assert fixed.audit().torchscript
    assert fixed.audit().findings
    assert {"trace", "timings"} <= {file.kind for file in report.files}
    for file in report.files:
        content = fixed.download(file.name, downloads).read_bytes()
        assert (len(content), hashlib.sha256(content).hexdigest()) == (file.size_bytes, file.sha256)

    # No device meets this budget, so the verdict does not depend on how the comparison ends.
    gate = {"min_throughput": 1e15, "max_time_s": 5}
    gated = run(client, "gate", "large.pt", baseline={"branch": "main"}, gate=gate)
    assert (gated.status, gated.verdict) == ("succeeded", "fail"), gated.logs()
    report = gated.report()
    assert report.comparison.baseline_job == fixed.id
    assert [point.batch_size for point in report.comparison.points] == [1, 2]
    assert {"slowdown", "throughput"} <= {check.check for check in report.gate.checks}
    assert "net" in gated.report_text("markdown")
    assert ElementTree.fromstring(gated.report_text("junit")).find(".//failure") is not None
    assert json.loads(gated.report_text("bencher"))

    failed = run(client, "failure", "small.pt", method="no_such_method")
    assert (failed.status, failed.verdict) == ("failed", None)
    assert "no_such_method" in failed.error.message
    assert failed.cancel().status == "failed"
    try:
        failed.results()
    except batchgauge.ServiceError as error:
        assert (error.status, error.code) == (422, "job_failed")
    else:
        sys.exit("A failed job gave results.")
    try:
        client.submit(models / "small.pt", {"batch_sises": [1]})
    except batchgauge.BatchgaugeError as error:
        assert error.code == "invalid_config"
        assert "batch_sizes" in str(error)
    else:
        sys.exit("An unknown key was accepted.")

    ids = {"fixed": fixed.id, "gated": gated.id, "failed": failed.id}
    assert set(ids.values()) <= {job.id for job in client.jobs(name="net").jobs}
    assert client.job(gated.id).state == gated.state
    assert any(worker.alive and worker.device_kind == device for worker in client.workers())
    assert "FAIL" in command("show", gated.id)
    assert json.loads(command("results", fixed.id, "--json"))["models"].keys() == {"torchscript"}

print(json.dumps(ids))
