"""The serving plan's answer, as clauses of the job's one sentence."""

from batchgauge.render import units
from batchgauge.serving import Serving, ServingPlan
from batchgauge.text import one_line


def serving_answer(serving: Serving) -> str:
    limit, rate = f"{serving.max_p99_latency_ms:,g} ms", _rate(serving.max_request_rate)
    if not serving.max_request_rate:
        least = units.ms(serving.least_p99_latency_ms)
        clauses = [f"no rate holds a p99 of {limit}: the least limit that can be met is {least}"]
    elif serving.measured_p99_latency_ms is None:
        clauses = [f"one replica serves {rate} with a p99 under {limit} (simulated only)"]
    else:
        p99 = units.ms(serving.measured_p99_latency_ms)
        clauses = [f"one replica serves {rate} at a measured p99 of {p99} (limit {limit})"]
    if serving.max_request_rate:
        clauses[0] += f", {_settings(serving.plan)}"
    if serving.request_rate and serving.replicas:
        replicas = units.plural(serving.replicas, "replica")
        clauses.append(f"{_rate(serving.request_rate)} need {replicas}")
    if serving.cost_per_million is not None:
        clauses.append(f"a million requests cost {units.number(serving.cost_per_million)}")
    return "; ".join([*clauses, "the network and the server's own overhead are not counted"])


def _rate(rate: float) -> str:
    return f"{rate:,.10g} requests/s"


def _settings(plan: ServingPlan) -> str:
    runner = one_line(plan.runner, 40) + (f" with {one_line(plan.fix, 60)}" if plan.fix else "")
    instances = units.plural(plan.instances, "instance")
    if plan.threads:
        instances += f" of {units.plural(plan.threads, 'thread')}"
    if plan.max_batch_size <= 1:
        return f"on {runner}, {instances} and no batching"
    wait = plan.max_queue_delay_ms
    waiting = f"a wait of up to {wait:,g} ms" if wait else "no wait"
    return f"on {runner}, {instances}, batches of up to {plan.max_batch_size:,} and {waiting}"
