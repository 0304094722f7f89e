"""Records a release: its public names, and a data folder that its service really wrote.

When releasing, run `python -m tests.support.release_sample` and commit the two files. Those of an
earlier release are never written again.
"""

import hashlib
import json
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import httpx

from batchgauge import Client
from batchgauge_migrations import upgrade
from batchgauge_migrations.backups import restore
from batchgauge_store.settings import Settings
from harness.service import ROOT, service_in_parts
from tests.support.released_client import run_client_script, save_models
from tests.support.surface import error_codes, surface

RELEASES = ROOT / "tests" / "released" / "releases"


def read(http: httpx.Client, path: str) -> object:
    """An answer's JSON, or the hash of any other answer."""
    response = http.get(path).raise_for_status()
    if response.headers["content-type"] == "application/json" and "/files/" not in path:
        return response.json()
    return hashlib.sha256(response.content).hexdigest()


def known_part(answer: object, earlier: object) -> object:
    """The answer without the keys that have been added since."""
    if isinstance(answer, dict) and isinstance(earlier, dict):
        return {key: known_part(answer[key], earlier[key]) for key in earlier if key in answer}
    if isinstance(answer, list) and isinstance(earlier, list) and len(answer) == len(earlier):
        return list(map(known_part, answer, earlier))
    return answer


def install(sample: Path, folder: Path, database_url: str) -> dict:
    """Puts a sample's data into `folder`/data and the database. Returns its answers.json."""
    embedded = database_url.startswith("sqlite")
    unpacked = folder if embedded else folder / "backup"
    with tarfile.open(sample) as archive:
        archive.extractall(unpacked, filter="data")
    if embedded:
        upgrade(database_url)
    else:
        restore(Settings(data_dir=folder / "data", database_url=database_url), unpacked / "data")
    return json.loads((unpacked / "answers.json").read_text())


def _record_jobs(folder: Path) -> None:
    models = save_models(folder / "released")
    with service_in_parts(folder) as service:
        ids = run_client_script(service.url, models)
        service.parts["worker-0"].stop()
        with Client(service.url) as client:
            config = {"name": "net", "batch_sizes": [1], "repeat": 5, "labels": {"branch": "next"}}
            queued = client.submit(models / "large.pt", config).id
        paths = ["/history?name=net&branch=main", f"/jobs/{ids['failed']}/results?partial=true"]
        for name, job_id in ids.items():
            tails = ["", "/report", "/logs"]
            if name != "failed":
                files = read(service.http, f"/jobs/{job_id}/report")["files"]
                tails += ["/results", "/results?format=csv", "/audit"]
                tails += [f"/files/{file['name']}" for file in files]
            paths += [f"/jobs/{job_id}{tail}" for tail in tails]
        answers = {path: read(service.http, path) for path in paths}
    recorded = {"jobs": ids | {"queued": queued}, "answers": answers}
    (folder / "answers.json").write_text(json.dumps(recorded))


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    release = version("batchgauge")
    names = surface() | {f"code {code}" for code in error_codes()}
    (RELEASES / f"{release}.surface.txt").write_text("".join(f"{n}\n" for n in sorted(names)))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        _record_jobs(folder)
        with tarfile.open(RELEASES / f"{release}.jobs.tar.gz", "w:gz") as archive:
            for path in (
                folder / "answers.json",
                *folder.glob("data/batchgauge.db*"),
                folder / "data/artifacts",
            ):
                archive.add(path, str(path.relative_to(folder)), filter=_anonymous)


if __name__ == "__main__":
    main()
