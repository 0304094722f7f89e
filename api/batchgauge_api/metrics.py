"""Prometheus metrics. All come from the database, so every API process gives the same figures."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from batchgauge.job import ENDED
from batchgauge_store.queue import jobs, workers
from batchgauge_store.results import counters
from batchgauge_store.store import Store

_KINDS = ("cpu", "cuda")
# Counter in the store: metric, label, label values that are shown from the start, help.
_COUNTERS: dict[counters.Counter, tuple[str, str, tuple[str, ...], str]] = {
    "ended": ("jobs_ended", "status", ENDED, "Jobs that have ended."),
    "verdicts": ("verdicts", "verdict", ("pass", "fail", "inconclusive"), "Gates decided."),
    "retries": ("retries", "code", (), "Attempts that were stopped and queued again."),
    "device_seconds": ("device_busy_seconds", "device_id", (), "Time spent on ended attempts."),
}


class ServiceMetrics(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        yield from self._queue()
        yield from self._workers()
        yield from self._totals()

    def _queue(self) -> Iterator[Metric]:
        depth = _gauge("queue_depth", "Queued jobs.", "device_kind")
        oldest = _gauge("queue_oldest_seconds", "The age of the oldest queued job.", "device_kind")
        backlog = jobs.backlog(self._store)
        for kind in _KINDS:
            count, age_s = backlog.get(kind, (0, 0))
            depth.add_metric([kind], count)
            oldest.add_metric([kind], age_s)
        yield from (depth, oldest)

    def _workers(self) -> Iterator[Metric]:
        known = workers.list_workers(self._store)
        alive = _gauge("workers_alive", "Workers that are alive.", "device_kind")
        for kind in _KINDS:
            alive.add_metric([kind], sum(w.alive for w in known if w.device_kind == kind))
        running: Counter[tuple[str, str]] = Counter()
        for worker in known:
            running[worker.device_kind, worker.device_id] += worker.current_job is not None
        busy = _gauge("device_busy", "1 while a device has a job.", "device_kind", "device_id")
        for device, count in running.items():
            busy.add_metric(device, count)
        yield from (alive, busy)

    def _totals(self) -> Iterator[Metric]:
        counted = counters.read(self._store)
        for counter, (name, label, usual, text) in _COUNTERS.items():
            family = CounterMetricFamily(f"batchgauge_{name}", text, labels=["device_kind", label])
            # rate() misses the first rise of a series that was not there at 0.
            values = {(kind, value): 0.0 for kind in _KINDS for value in usual}
            values |= {key[1:]: value for key, value in counted.items() if key[0] == counter}
            for labels, value in values.items():
                family.add_metric(labels, value)
            yield family
        waits = HistogramMetricFamily(
            "batchgauge_queue_wait_seconds", "From submission to start.", labels=["device_kind"]
        )
        bounds = counters.WAIT_BUCKETS_S
        for kind in _KINDS:
            counts = accumulate(counted.get(("waits", kind, str(bound)), 0) for bound in bounds)
            buckets = list(zip(map(floatToGoString, bounds), counts, strict=True))
            waits.add_metric([kind], buckets, counted.get(("wait_seconds", kind, ""), 0))
        yield waits


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"batchgauge_{name}", text, labels=labels)
