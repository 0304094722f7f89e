"""Monotonic counters, updated in the transactions whose work they count."""

from collections.abc import Mapping
from typing import Literal

import sqlalchemy as sa

from batchgauge_store.db.database import insert
from batchgauge_store.db.tables import totals
from batchgauge_store.store import Store

Counter = Literal["waits", "wait_seconds", "device_seconds", "ended", "verdicts", "retries"]
WAIT_BUCKETS_S = (0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0, 7200.0, float("inf"))


def add(
    connection: sa.Connection, device_kind: str, amounts: Mapping[tuple[Counter, str], float]
) -> None:
    """Increase each (counter, label). Call it last, since all workers lock these rows."""
    statement = insert(connection, totals)
    connection.execute(
        statement.on_conflict_do_update(
            index_elements=["counter", "device_kind", "label"],
            set_={"value": totals.c.value + statement.excluded.value},
        ),
        # In one order, so that two transactions cannot deadlock.
        [
            {"counter": counter, "device_kind": device_kind, "label": label, "value": amount}
            for (counter, label), amount in sorted(amounts.items())
        ],
    )


def add_wait(connection: sa.Connection, device_kind: str, wait_s: float) -> None:
    bucket = next(bound for bound in WAIT_BUCKETS_S if wait_s <= bound)
    add(connection, device_kind, {("waits", str(bucket)): 1, ("wait_seconds", ""): wait_s})


def read(store: Store) -> dict[tuple[Counter, str, str], float]:
    """By counter, device kind and label."""
    with store.database.read() as connection:
        rows = connection.execute(sa.select(totals))
        return {(row.counter, row.device_kind, row.label): row.value for row in rows}
