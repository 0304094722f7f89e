import json
import os
from pathlib import Path

from batchgauge_api.app import create_app
from batchgauge_store.settings import Settings

SNAPSHOT = Path(__file__).parents[3] / "docs" / "openapi.json"


def test_the_description_is_the_committed_one(tmp_path):
    described = create_app(Settings(data_dir=tmp_path)).openapi()
    if os.environ.get("BATCHGAUGE_UPDATE_SNAPSHOT"):
        SNAPSHOT.write_text(json.dumps(described, indent=1) + "\n")
    assert described == json.loads(SNAPSHOT.read_text()), (
        "The API has changed. If that is meant, run this with BATCHGAUGE_UPDATE_SNAPSHOT=1."
    )


def test_every_answer_is_typed():
    for path, operations in json.loads(SNAPSHOT.read_text())["paths"].items():
        for operation in operations.values():
            assert set(operation["responses"]["4XX"]["content"]) == {"application/problem+json"}
            for response in operation["responses"].values():
                assert all(body["schema"] for body in response.get("content", {}).values()), path
