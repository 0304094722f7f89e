"""Turn a plan and its proof into the report's `serving`."""

import math
from collections.abc import Iterator

import numpy as np

from batchgauge.config.schema import ServingOptions
from batchgauge.serving import CurvePoint, Serving, ServingPlan
from batchgauge_profiling.serving.proof import Proof
from batchgauge_profiling.serving.search import MOST_LOAD, P99, Goal, least_limit_s

_CURVE = (0.1, 0.25, 0.5, 0.75, 0.9, 1.0, 1.1, 1.25)
"""As shares of the highest rate."""


def summarise(
    options: ServingOptions, goal: Goal, plan: ServingPlan, proof: Proof, notes: list[str]
) -> Serving:
    rate, wanted = proof.rate, options.request_rate
    replicas = math.ceil(wanted / rate) if wanted and rate else None
    cost = None
    if rate and options.price_per_hour is not None:
        cost = 1e6 * options.price_per_hour * (replicas or 1) / (3600 * (wanted or rate))
    return Serving(
        max_p99_latency_ms=options.max_p99_latency_ms,
        request_rate=wanted,
        max_request_rate=rate,
        measured_p99_latency_ms=1000 * proof.proven.p99 if proof.proven else None,
        simulated_only=proof.unproven,
        least_p99_latency_ms=1000 * least_limit_s(proof.setting.costs, goal.mix),
        plan=plan,
        replicas=replicas,
        cost_per_million=cost,
        curve=sorted(_curve(goal, proof), key=lambda point: point.request_rate),
        notes=notes,
    )


def _curve(goal: Goal, proof: Proof) -> Iterator[CurvePoint]:
    # Past its capacity a queue grows for ever, and a p99 would only tell the simulation's length.
    ceiling = MOST_LOAD * proof.setting.capacity(goal.mix)
    top = proof.rate or ceiling / 2
    for rate in {float(f"{share * top:.3g}") for share in _CURVE}:
        if rate <= max(ceiling, proof.rate):
            latencies = goal.latencies(proof.setting, rate)
            p50, p99 = 1000 * np.quantile(latencies, [0.5, P99])
            yield CurvePoint(
                request_rate=rate,
                source="simulated",
                p50_latency_ms=p50,
                p99_latency_ms=p99,
                requests=len(latencies),
            )
    for run in proof.runs:
        yield CurvePoint(
            request_rate=run.rate,
            source="measured",
            p50_latency_ms=1000 * run.p50,
            p99_latency_ms=1000 * run.p99,
            p99_low_ms=1000 * run.low,
            p99_high_ms=1000 * run.high,
            requests=run.requests,
        )
