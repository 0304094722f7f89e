"""A verdict survives whatever the steps after it do."""

import pytest
import torch

from batchgauge.limits import GIB
from harness.models.networks import QUICK, mlp, trace
from harness.profiler import open_profiler


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    path = trace(folder / "m.pt", mlp().double(), torch.ones(1, 8).double())
    options = {"module": "harness.children.failing_steps", "max_memory_bytes": 2 * GIB}
    with open_profiler(folder / "worker", **options) as profiler:

        def gated(audit, **config):
            settings = QUICK | {"labels": {"audit": audit}, "gate": {"max_peak_memory_mib": 999}}
            outcome = profiler.run(path, settings | config)
            assert (outcome.error, outcome.report.gate.verdict) == (None, "pass")
            return outcome

        yield gated


@pytest.mark.parametrize(
    ("audit", "words"),
    [("hangs", "ran out of time"), ("eats_memory", "memory"), ("crashes_the_child", "code 3")],
)
def test_a_failed_audit_is_a_warning(run, audit, words):
    outcome = run(audit, timeout_s=20 if audit == "hangs" else 120)
    assert words in outcome.warnings["audit_failed"]
    assert outcome.audit is None


def test_one_broken_rule_leaves_the_others(run):
    outcome = run("breaks_a_rule")
    assert "The rule apex was left out" in outcome.warnings["audit_rule_failed"]
    assert "float64" in outcome.rules
