import math
import random
from datetime import UTC, datetime, timedelta

import pytest

from batchgauge.stats.trends import Entry, Shift, find_changes, indices


def entry(number, change=None, baseline=None, margin=0.6, pairs=6, **others):
    shift = None if change is None else Shift.of(change, change - margin, change + margin, pairs)
    time = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=number)
    against = str(number - 1 if baseline is None else baseline)
    return Entry(str(number), time, shift=shift, baseline=against, **others)


def found(entries):
    return [(c.kind, c.entry.job_id, round(c.shift.percents()[0])) for c in find_changes(entries)]


@pytest.mark.parametrize("seed", range(10))
def test_noise_raises_nothing_and_a_step_and_a_drift_are_found(seed):
    rng = random.Random(seed)
    noise = [rng.gauss(0, 0.19) for _ in range(100)]
    assert found([entry(n, each) for n, each in enumerate(noise)]) == []
    stepped = [entry(n, each + 2 * (n == 40)) for n, each in enumerate(noise)]
    assert [change[:2] for change in found(stepped) if change[0] == "step"] == [("step", "40")]
    drifting = [entry(n, each + 0.5 * (n > 50)) for n, each in enumerate(noise)]
    assert 58 < min(int(job) for kind, job, _ in found(drifting) if kind == "drift") < 70


def test_commits_that_share_a_baseline_are_told_apart_through_it():
    entries = [entry(0), entry(1, 4), entry(2, 4, baseline=0), entry(3, 0, baseline=1)]
    assert found(entries) == [("step", "1", 4)]
    index = indices(entries)
    assert index["3"].log == index["2"].log == pytest.approx(math.log(1.04))
    assert index["3"].margin > index["2"].margin


def test_a_pull_request_is_not_blamed_twice_while_its_trunk_moves():
    pushes = [entry(n, 4, baseline=f"main {n}", baseline_is_elsewhere=True) for n in range(3)]
    assert found(pushes) == [("step", "0", 4)]


def test_a_failed_gate_is_a_step_and_no_part_of_a_drift():
    assert found([entry(0), entry(1, 30, margin=15), entry(2, 0), entry(3, 0)]) == [
        ("step", "1", 30)
    ]


def test_six_pairs_that_agree_by_luck_are_no_step_among_longer_gates():
    def line(pairs):
        usual = [entry(n, 0, margin=0.9, pairs=54) for n in range(30)]
        return [*usual, entry(30, -2, margin=0.9, pairs=pairs)]

    assert found(line(pairs=6)) == []
    assert found(line(pairs=54)) == [("step", "30", -2)]


def test_a_gate_that_took_more_pairs_shows_a_smaller_step():
    usual = [entry(n, 0, margin=2.4) for n in range(30)]
    assert found([*usual, entry(30, 2, margin=1, pairs=27)]) == [("step", "30", 2)]


def test_noise_that_wanders_over_a_fine_limit_is_no_drift():
    def line(change):
        return [entry(n, change, margin=1, limit_percent=1) for n in range(100)]

    assert found(line(0.09)) == []
    assert found(line(0.5))[0][0] == "drift"


def test_a_wild_interval_gives_finite_figures():
    (index,) = indices([entry(0, 10, margin=1e20)]).values()
    assert all(map(math.isfinite, index.percents()))


def test_one_slow_run_is_no_raw_step():
    rng = random.Random(0)
    latencies = [rng.gauss(2, 0.02) * (3 if n in (20, 39) else 1) for n in range(40)]
    assert found([entry(n, latency_ms=ms) for n, ms in enumerate(latencies)]) == []
