"""Whether events get through to a failing receiver, while the API is killed again and again."""

import argparse
import json
import random
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from batchgauge.webhook import NewWebhook
from batchgauge_store.queue import jobs
from batchgauge_store.webhooks import endpoints
from harness.deployment import Deployment
from harness.parts.receiver import receiver
from harness.parts.servers import Postgres
from harness.records.jobs import queue_job
from harness.waiting import until

KILLS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1000)
    count, rng = parser.parse_args().events, random.Random(0)
    ids, accepted, ended = defaultdict(list), set(), set()

    def answer(request):
        job_id = json.loads(request.body)["data"]["job_id"]
        ids[job_id].append(request.headers["webhook-id"])
        # The backoff after more failures than this would outlast the benchmark.
        may_fail = len(ids[job_id]) <= 5
        status = rng.choices([200, 500, 429, None], [6, 2, 1, 1])[0] if may_fail else 200
        if status == 200:
            accepted.add(job_id)
        return status, {}, {}

    with tempfile.TemporaryDirectory() as name, Postgres() as postgres, receiver(answer) as url:
        variables = {"BATCHGAUGE_DATABASE_URL": postgres.create_database()}
        with Deployment(Path(name), BATCHGAUGE_WEBHOOK_RETRY_S=0.005, **variables) as service:
            service.launch(workers=0)
            store, api = service.store, service.parts["api"]
            endpoints.add(store, NewWebhook(url=url, events=["job.ended"]))
            for _ in range(KILLS):
                ended.update(
                    jobs.cancel(store, queue_job(store).id).id for _ in range(count // KILLS)
                )
                until(lambda: len(ids) > len(ended) - count // KILLS // 2, "some deliveries")
                api.kill()
                api.start()
            try:
                until(lambda: accepted >= ended, "the last delivery", timeout_s=120)
            finally:
                changed = sum(len(set(each)) > 1 for each in ids.values())
                print(
                    f"{len(ended):,} events, {KILLS} kills, {sum(map(len, ids.values())):,} "
                    f"attempts: {len(ended - accepted)} lost, {changed} with a second id, "
                    f"{len({each[0] for each in ids.values()}):,} ids (target: 0 and 0)"
                )
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
