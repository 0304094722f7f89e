"""The simulator against queueing theory, and against cases small enough to work out by hand."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq

from batchgauge_profiling.serving.costs import Call, Costs
from batchgauge_profiling.serving.simulator import Setting, holds, simulate
from batchgauge_profiling.serving.traffic import Batcher, Mix, Traffic

REQUESTS = 400_000
LENGTHS = Mix((0.5, 0.5), ((16,), (64,)))


def one_second_calls(servers=1, spread=(1.0,), slowdown=1.0):
    slowdowns = {servers: (slowdown, slowdown)} if servers > 1 else {}
    return Setting(Costs((1,), np.ones((1, 1)), np.array(spread), slowdowns), Batcher(), servers)


def exponential():
    return np.random.default_rng(1).standard_exponential(REQUESTS)


def assert_agrees(latencies, mean, share_within):
    assert latencies.mean() == pytest.approx(mean, rel=0.03)
    p99 = brentq(lambda t: share_within(t) - 0.99, 1, 20)
    assert np.quantile(latencies, 0.99) == pytest.approx(p99, rel=0.03)


@pytest.mark.parametrize("load", [0.3, 0.5, 0.7])
def test_m_d_1(load):
    def share_within(t):  # Erlang's formula for the wait, which is the latency less one call.
        terms = ((load * (k - t + 1), k) for k in range(int(t - 1) + 1))
        return (1 - load) * sum(x**k / math.factorial(k) * math.exp(-x) for x, k in terms)

    latencies = simulate(one_second_calls(), Traffic.poisson(load, REQUESTS, Mix(), 0))
    assert_agrees(latencies, 1 + load / (2 * (1 - load)), share_within)


@pytest.mark.parametrize(("servers", "load"), [(1, 0.5), (2, 0.7), (4, 0.6), (8, 0.8)])
def test_m_m_c(servers, load):
    rate, drain = servers * load, servers * (1 - load)
    queued = rate**servers / math.factorial(servers) / (1 - load)
    waits = queued / (queued + sum(rate**k / math.factorial(k) for k in range(servers)))  # Erlang C

    def share_within(t):
        after_a_wait = (drain * math.exp(-t) - math.exp(-drain * t)) / (drain - 1)
        return 1 - (1 - waits) * math.exp(-t) - waits * after_a_wait

    setting = one_second_calls(servers, exponential())
    latencies = simulate(setting, Traffic.poisson(rate, REQUESTS, Mix(), 0))
    assert_agrees(latencies, 1 + waits / drain, share_within)


def test_two_instances_that_halve_each_others_speed_have_the_mean_of_m_m_1():
    setting = one_second_calls(2, exponential(), slowdown=2)
    latencies = simulate(setting, Traffic.poisson(0.5, REQUESTS, Mix(), 0))
    assert latencies.mean() == pytest.approx(2, rel=0.03)
    assert setting.capacity(Mix()) == pytest.approx(1, rel=0.01)


def ends(due, batcher, shapes=None, mix=None, **costs):
    """A call takes 10 s and 1 more for each row, and four times that for the longer shape."""
    seconds = np.array([[11.0, 14.0], [44.0, 56.0]])
    traffic = Traffic(due, shapes or [0] * len(due), mix or Mix())
    return (simulate(Setting(Costs((1, 4), seconds, **costs), batcher), traffic) + due).tolist()


def test_without_a_wait_a_free_instance_takes_what_has_arrived():
    assert ends([0, 1, 2, 3, 4, 5], Batcher(4)) == [11, 25, 25, 25, 25, 36]


def test_a_batch_starts_when_it_is_full_or_its_oldest_request_has_waited():
    assert ends([0, 1, 2, 3], Batcher(4, 5)) == [17] * 4
    assert ends([0, 1, 6], Batcher(4, 5)) == [17, 17, 28]
    assert ends([0, 15], Batcher(4, 5)) == [16, 31]


def test_padding_is_paid_for():
    assert ends([0, 0, 0], Batcher(4), [0, 1, 0], LENGTHS) == [52] * 3
    unpadded = Mix(LENGTHS.shares, LENGTHS.sizes, pads=False)
    assert ends([0, 0, 0], Batcher(4), [0, 0, 1], unpadded) == [12, 12, 56]


def test_a_batch_is_padded_along_every_axis():
    mix = Mix((0.25,) * 4, ((8, 8), (8, 32), (32, 8), (32, 32)))
    assert [mix.padded(shapes) for shapes in ([0, 1], [0, 2], [1, 2])] == [1, 2, 3]


def test_a_runner_with_fixed_sizes_pays_for_the_next_one():
    assert ends([0, 0], Batcher(4), rounds_up=True) == [14, 14]


def test_a_call_slows_only_while_another_runs():
    latencies = simulate(one_second_calls(2, slowdown=1.5), Traffic([0, 0.5], [0, 0], Mix()))
    assert latencies.tolist() == [1.25, 1.25]


def test_ending_early_gives_the_whole_simulations_answer():
    setting, traffic = one_second_calls(), Traffic.poisson(0.7, 5000, Mix(), 3)
    p99 = np.quantile(simulate(setting, traffic), 0.99)
    assert holds(setting, traffic, 1.01 * p99, 0.99) and not holds(
        setting, traffic, 0.99 * p99, 0.99
    )


def test_a_run_corrects_the_costs_without_counting_interference_twice():
    calls = [Call(0, 1, 0, 0, 3), Call(1, 1, 0, 0, 3), Call(2, 1, 0, 5, 7)]
    corrected = one_second_calls(2, slowdown=1.5).costs.corrected([calls])
    assert corrected.spread == pytest.approx([2, 2, 2])
