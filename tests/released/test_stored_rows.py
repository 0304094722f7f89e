"""Rows that 0.1.0 stored, with made-up figures: a token, samples, and a job in every status."""

from batchgauge_store.queue import attempts
from batchgauge_store.settings import Settings
from harness.api import serving, sha256
from harness.records.jobs import a_worker
from tests.support.release_sample import RELEASES, install, known_part


def test_they_give_the_same_answers_and_can_be_claimed(database_url, tmp_path):
    earlier = install(RELEASES / "0.1.0.synthetic.tar.gz", tmp_path, database_url)
    settings = Settings(data_dir=tmp_path / "data", database_url=database_url, default_device="cpu")
    with serving(settings) as api:
        api.headers.update(earlier["headers"])
        for path, answer in earlier["answers"].items():
            response = api.get(path).raise_for_status()
            now = sha256(response.content) if isinstance(answer, str) else response.json()
            assert known_part(now, answer) == answer, path
        waiting = attempts.claim(api.store, a_worker(api.store))
        assert waiting.config.name == "queued"
        for name in (waiting.package, waiting.baseline, *waiting.samples):
            assert api.store.folder.path(name).is_file()
        gated = api.accepted({"name": "net", "baseline": {"branch": "main"}})
        assert f"/jobs/{gated['config']['baseline']['job']}" in earlier["answers"]
