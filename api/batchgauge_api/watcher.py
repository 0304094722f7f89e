"""Lets any number of clients wait on jobs, with one polling query shared by all.

A waiter is a future: it holds neither a thread nor a database connection.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from starlette.concurrency import run_in_threadpool

from batchgauge_store.errors import Unavailable
from batchgauge_store.queue import jobs
from batchgauge_store.store import Store

POLL_S = 0.05


@dataclass(frozen=True)
class _Waiter:
    job_id: str
    after_event: float
    woken: asyncio.Event


class Watcher:
    def __init__(self, store: Store) -> None:
        self.closed = False
        self._store = store
        self._waiters: set[_Waiter] = set()
        self._polling: asyncio.Task[None] | None = None

    async def wait(self, job_id: str, timeout_s: float, after_event: float = float("inf")) -> bool:
        """False on a timeout. True once the job has ended or gone, or has a later event."""
        if self.closed:
            return True
        waiter = _Waiter(job_id, after_event, asyncio.Event())
        self._waiters.add(waiter)
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(waiter.woken.wait(), timeout_s)
        finally:
            self._waiters.remove(waiter)
        return waiter.woken.is_set()

    def close(self) -> None:
        """Wake every waiter, so that the server can stop."""
        self.closed = True
        for waiter in self._waiters:
            waiter.woken.set()

    async def _poll(self) -> None:
        while waiters := list(self._waiters):
            job_ids = {waiter.job_id for waiter in waiters}
            try:
                states = await run_in_threadpool(jobs.last_events, self._store, job_ids)
            except Unavailable:  # Clients keep waiting through an outage.
                await asyncio.sleep(1)
                continue
            for waiter in waiters:
                last_event, ended = states.get(waiter.job_id, (0, True))
                if ended or last_event > waiter.after_event:
                    waiter.woken.set()
            await asyncio.sleep(POLL_S)
