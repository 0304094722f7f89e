"""How much 200 waiting clients slow a request for results. On Postgres, with tokens.

python -m benchmarks.service.waiting_clients
"""

import argparse
import asyncio
import re
import sys
import tempfile
import time
from pathlib import Path

from batchgauge_store import tokens
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store
from harness.parts.servers import Postgres
from harness.records.jobs import queue_job, run_next
from harness.service import Service


class Load:
    """A bare HTTP client. A full one costs as much as the server, and would hide the ratio."""

    def __init__(self, port: int, token: str) -> None:
        self._port = port
        self._token = token

    async def rate(self, path: str, seconds: float) -> float:
        began = time.perf_counter()
        return await self._repeat(path, seconds) / (time.perf_counter() - began)

    async def hold(self, path: str) -> bytes:
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        writer.write(self._request(path, "close"))
        answer = await reader.read()
        writer.close()
        return answer

    async def _repeat(self, path: str, seconds: float) -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        request, count = self._request(path, "keep-alive"), 0
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"{path} answered {head!r}")
            await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
            count += 1
        writer.close()
        return count

    def _request(self, path: str, connection: str) -> bytes:
        fields = f"Authorization: Bearer {self._token}\r\nConnection: {connection}"
        return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n\r\n".encode()


async def with_waiters(load: Load, store: Store, results: str, count: int) -> bool:
    alone = await load.rate(results, 2)
    ids = [queue_job(store).id for _ in range(count)]
    paths = [f"/jobs/{id}{'/events' if n % 2 else '?wait=600'}" for n, id in enumerate(ids)]
    waiters = [asyncio.create_task(load.hold(path)) for path in paths]
    await asyncio.sleep(3)
    beside = await load.rate(results, 2)
    with store.database.read() as connection:
        others = "FROM pg_stat_activity WHERE usename = user AND datname = current_database()"
        held = connection.exec_driver_sql(f"SELECT count(*) - 1 {others}").scalar_one()
    for _ in ids:
        await asyncio.to_thread(run_next, store)
    told = sum(b'"status":"succeeded"' in answer for answer in await asyncio.gather(*waiters))
    most = store.settings.database_connections
    print(f"results: {1000 / alone:.2f} ms alone, {1000 / beside:.2f} ms beside {count} waiters")
    print(f"  slower by: {alone / beside:.2f} times (target: under 2)")
    print(f"  the API's database connections: {held} (target: at most {most})")
    print(f"  waiters told of their job's end: {told} (target: {count})")
    return alone / beside < 2 and held <= most and told == count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiters", type=int, default=200)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres() as postgres,
        Service(Path(folder), BATCHGAUGE_DATABASE_URL=postgres.url()) as service,
    ):
        service.migrate()
        url = postgres.url()
        with Store(Settings(data_dir=service.data_dir, database_url=url)) as store:
            queue_job(store)
            results = f"/jobs/{run_next(store, batch_sizes=(1, 2, 4, 8, 16, 32, 64, 128))}/results"
            load = Load(service.port, tokens.create(store, "benchmark", "read")[1])
            service.start_api()
            service.wait_until_ready(workers=0)
            met = asyncio.run(with_waiters(load, store, results, options.waiters))
    sys.exit(not met)


if __name__ == "__main__":
    main()
