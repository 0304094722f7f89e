"""The search, the load and the proof, on made-up devices whose clock is simulated."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from batchgauge_profiling.serving.costs import Costs
from batchgauge_profiling.serving.load import MOST_RATE, Load, latencies_of
from batchgauge_profiling.serving.proof import FEWEST_REQUESTS, Run, prove
from batchgauge_profiling.serving.search import Goal, least_limit_s, search
from batchgauge_profiling.serving.simulator import Setting, simulate
from batchgauge_profiling.serving.traffic import Batcher, Mix, Traffic

SIZES = (1, 2, 4, 8, 16)
GOAL = Goal(0.06, Mix())


def costs(fixed_ms, row_ms, **more):
    return Costs(SIZES, (fixed_ms + row_ms * np.array([SIZES])) / 1000, **more)


class FakeDevice:
    """Serves a real `Load` on one instance."""

    def __init__(self, folder, truth, batcher, seconds=300, seed=0):
        self.queue, self.truth, self.batcher = folder / "queue", truth, batcher
        self.now, self.deadline, self.random = 1.0, seconds, np.random.default_rng(seed)

    def sleep(self, seconds):
        self.now += seconds

    def run(self, shape, size):
        self.now += self.truth.medians[shape][size] * self.random.choice(self.truth.spread)

    def send(self, traffic, limit_s=GOAL.limit_s):
        load = Load(traffic, self.batcher, limit_s, self.queue)
        load.reset()
        return load.serve(self.run, lambda: self.now, self.sleep)

    def prove(self, believed, goal=GOAL):
        def send(setting, traffic):
            self.batcher = setting.batcher
            return self.send(traffic, goal.limit_s)

        return prove(Setting(believed, self.batcher), goal, send, lambda: self.deadline - self.now)


def test_only_a_model_that_gains_from_batching_is_batched():
    assert search([costs(10, 0.5)], GOAL).setting.batcher.max_batch_size == 16
    assert search([costs(0, 10)], GOAL).setting.batcher == Batcher(1, 0)


@pytest.mark.parametrize(("slowdown", "instances"), [(1.05, 2), (2.1, 1)])
def test_a_second_instance_is_added_only_if_it_pays(slowdown, instances):
    measured = costs(0, 10, slowdowns={2: (slowdown, slowdown)})
    assert search([measured], GOAL).setting.instances == instances


def test_a_tight_limit_takes_the_threads_and_a_loose_one_the_instances():
    measured = [costs(0, 6, threads=2), costs(0, 10, threads=1, slowdowns={2: (1, 1)})]
    tight, loose = (search(measured, Goal(limit, Mix())).setting for limit in (0.0105, 0.2))
    assert [(s.instances, s.costs.threads) for s in (tight, loose)] == [(1, 2), (2, 1)]


def test_the_search_is_close_to_trying_every_setting():
    measured = costs(8, 1.5, slowdowns={2: (1.7, 1.3)})
    every = [
        Setting(measured, Batcher(size, delay), instances)
        for size in SIZES[2:]
        for delay in (0, 0.005)
        for instances in (1, 2)
    ]
    best = max(GOAL.highest_rate(setting) for setting in every)
    assert GOAL.highest_rate(search([measured], GOAL).setting) > 0.94 * best


def test_a_limit_under_one_call_has_no_rate():
    choice = search([costs(0, 90), costs(0, 70)], GOAL)
    assert (choice.rate, least_limit_s(choice.setting.costs, Mix())) == (0, 0.07)


@pytest.mark.parametrize(("share", "least"), [(0.005, 0.01), (0.02, 0.09)])
def test_a_long_shape_sets_the_least_limit_once_it_is_in_the_p99(share, least):
    mix = Mix((1 - share, share), ((1,), (9,)))
    assert least_limit_s(Costs((1,), np.array([[0.01], [0.09]])), mix) == least


@pytest.mark.parametrize("batcher", [Batcher(), Batcher(8), Batcher(8, 0.01)])
def test_the_load_batches_as_the_simulator_does(tmp_path, batcher):
    traffic, truth = Traffic.poisson(70, 2000, Mix(), 0), costs(8, 2)
    calls = FakeDevice(tmp_path, truth, batcher).send(traffic, limit_s=10)
    assert latencies_of(traffic, calls) == pytest.approx(simulate(Setting(truth, batcher), traffic))


def test_a_backlog_cannot_hide_and_ends_the_run(tmp_path):
    traffic = Traffic.poisson(200, 5000, Mix(), 0)
    calls = FakeDevice(tmp_path, costs(0, 10), Batcher()).send(traffic)
    latencies = latencies_of(traffic, calls)
    assert len(calls) < 600 and len(latencies) > 1.8 * len(calls) and latencies.max() > 2


def test_instances_that_share_a_queue_answer_each_request_once(tmp_path):
    load = Load(Traffic.poisson(50_000, 5000, Mix(), 0), Batcher(4), 600, tmp_path / "queue")
    load.reset()
    with ThreadPoolExecutor(3) as threads:
        parts = list(threads.map(load.serve, [lambda shape, size: None] * 3))
    calls = sorted(call for part in parts for call in part)
    assert [i for c in calls for i in range(c.first, c.first + c.size)] == list(range(5000))
    assert latencies_of(load.traffic, calls).min() > 0


def test_the_interval_holds_the_p99_of_independent_calls():
    random = np.random.default_rng(0)
    for count in (FEWEST_REQUESTS, 2000):
        runs = [Run.of(1, random.random(count)) for _ in range(300)]
        assert sum(run.low <= 0.99 <= run.high for run in runs) >= 280


def test_a_burst_of_slow_requests_widens_the_interval():
    latencies = np.random.default_rng(0).exponential(size=5000)
    spread_out, together = Run.of(1, latencies), Run.of(1, np.sort(latencies))
    assert together.p99 == spread_out.p99
    assert together.low < spread_out.low and together.high > 1.2 * spread_out.high


@pytest.mark.parametrize("error", [0.75, 1, 1.3])
def test_the_run_wins_and_the_rate_that_it_proves_holds_for_long(tmp_path, error):
    spread = np.random.default_rng(0).lognormal(0, 0.1, 5000)
    believed, batcher = costs(8, 2, spread=spread), Batcher(8)
    truth = Setting(replace(believed, spread=error * spread), batcher)
    highest = replace(GOAL, seed=99).highest_rate(truth, requests=100_000)
    for seed in range(2):
        device = FakeDevice(tmp_path, truth.costs, batcher, seed=seed)
        proof = device.prove(believed, replace(GOAL, seed=100 * seed))
        assert 0.7 * highest < proof.rate <= highest
        assert proof.proven.rate == proof.rate and proof.proven.high <= GOAL.limit_s


def test_a_wait_that_the_real_calls_leave_no_room_for_is_dropped(tmp_path):
    proof = FakeDevice(tmp_path, costs(20, 0.5), Batcher(16, 0.04)).prove(costs(10, 0.25))
    assert proof.setting.batcher.max_delay_s < 0.02 and proof.proven and proof.rate > 200
    assert proof.runs[0].p99 < 0.065, "the first setting's run is no point of this one's curve"


def test_a_generous_limit_does_not_pass_a_queue_that_grows(tmp_path):
    proof = FakeDevice(tmp_path, costs(0, 11), Batcher()).prove(costs(0, 10), Goal(5, Mix()))
    assert proof.runs[0].high < 5 and proof.proven and proof.rate < 1000 / 11


def test_calls_that_turn_out_slower_than_the_limit_leave_no_rate(tmp_path):
    proof = FakeDevice(tmp_path, costs(0, 70), Batcher()).prove(costs(0, 10))
    assert proof.rate == 0 and least_limit_s(proof.setting.costs, Mix()) == pytest.approx(0.07)


def test_a_rate_past_the_generator_is_simulated_only(tmp_path):
    fast = Costs((1, 256), np.array([[1e-4, 2e-4]]))
    proof = FakeDevice(tmp_path, fast, Batcher(256, 0.001)).prove(fast)
    assert proof.rate > 1e6 and proof.proven is None and "load generator" in proof.unproven
    assert [run.rate for run in proof.runs] == [MOST_RATE]


def test_a_run_that_would_pass_the_deadline_is_not_started(tmp_path):
    proof = FakeDevice(tmp_path, costs(0, 10), Batcher(), seconds=3).prove(costs(0, 10))
    assert proof.rate > 0 and not proof.runs and "serving.max_time_s" in proof.unproven
