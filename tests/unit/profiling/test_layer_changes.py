"""Matching two models' layers, and telling a real change from noise."""

import random
from dataclasses import replace

import numpy as np
import pytest

from batchgauge.audit import Finding
from batchgauge_profiling.layers import alignment, open_timer
from batchgauge_profiling.layers.alignment import Node, align
from batchgauge_profiling.layers.changes import Profile, layer_changes, new_findings
from batchgauge_profiling.layers.model_call import ModelCall
from harness.models.edits import FORMATS, IMAGE, KINDS, Wrapper, edited
from harness.models.saved import saved_as


def timed(nodes, seed=0, slower=None, pairs=5):
    """Times that follow the work, with a bias for each process and noise for each pass."""
    rng = np.random.default_rng(seed)
    cost = np.array([0.01 + node.flops / 1e7 for node in nodes])
    if slower is not None:
        cost[slower] *= 2
    noise = (
        rng.normal(0, 0.03, len(nodes)) + rng.normal(0, 0.05, (5, len(nodes))) for _ in range(pairs)
    )
    return Profile(nodes, [cost * np.exp(each) for each in noise])


def nodes_of(format, module):
    return open_timer(ModelCall(saved_as(format, module.eval(), IMAGE), args=[IMAGE])).nodes()


def changes(format, old, new):
    return layer_changes(timed(nodes_of(format, old)), timed(nodes_of(format, new), seed=1))


def linear(number, **changes):
    node = Node(
        "aten::linear", "linear", str(number), "Linear", flops=10**6, fingerprint=number + 1
    )
    return replace(node, **changes)


@pytest.mark.parametrize("format", FORMATS)
def test_an_inserted_block_is_blamed_and_not_those_that_it_renumbers(format):
    edit = edited("insert", 0, kernels=[3, 3, 3, 15, 3, 3], index=1)
    first, *rest = changes(format, edit.old, edit.new)
    assert (first.path, first.status) == (edit.path(format), "added")
    assert 0 < first.low_ms < first.change_ms < first.high_ms
    # Scripting and then freezing keeps only the innermost line, which is torch's.
    assert ("conv.py:" if format == "frozen" else "edits.py:") in first.source
    assert {(change.status, change.change_flops) for change in rest} == {("added", 0)}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_edit_comes_first(kind):
    edit = edited(kind, 7)
    top = max(changes("traced", edit.old, edit.new), key=lambda change: abs(change.change_ms))
    assert (top.path, top.status) == (edit.path("traced"), edit.status)


def test_a_new_parent_or_format_changes_no_layer():
    block = edited("insert", 0).old[0]  # Its own operators have no module until it is wrapped.
    old = timed(nodes_of("traced", block))
    for format in FORMATS:
        assert layer_changes(old, timed(nodes_of(format, Wrapper(block)), seed=1)) == []


def test_noise_lists_nothing_and_a_slower_layer_of_the_same_shape_is_listed():
    nodes = [linear(number) for number in range(100)]
    noisy = [layer_changes(timed(nodes, seed), timed(nodes, seed + 100)) for seed in range(20)]
    assert not any(noisy)
    (slower,) = layer_changes(timed(nodes), timed(nodes, 1, slower=40))
    assert (slower.path, slower.notes) == ("40", [])
    assert slower.low_ms < 0.11 < slower.high_ms


def test_one_pair_gives_no_interval_and_lists_only_edits():
    old = [linear(0), linear(1)]
    new = [linear(0), linear(1, layer="b", dtype="float64", flops=2 * 10**6)]
    (change,) = layer_changes(timed(old, pairs=1), timed(new, 1, slower=0, pairs=1))
    assert (change.path, change.baseline_path, change.low_ms) == ("b", "1", None)
    assert change.notes == ["dtype: none → float64"]


def test_a_replaced_operator_keeps_its_row_and_a_moved_one_is_no_change():
    relu, gelu = (Node(f"aten::{kind}", kind, "act", kind) for kind in ("relu", "gelu"))
    assert align([linear(0), relu], [linear(0), gelu]) == {0: 0, 1: 1}
    assert align([linear(0), relu], [relu, linear(0)]) == {0: 1, 1: 0}


@pytest.mark.parametrize("most_cells", [50, 10**6])
def test_random_insertions_and_removals_are_undone(monkeypatch, most_cells):
    monkeypatch.setattr(alignment, "_MOST_CELLS", most_cells)
    for seed in range(20):
        rng = random.Random(seed)
        sides = [sorted(rng.sample(range(40), 35)) for _ in range(2)]
        old, new = (
            [linear(number, layer=str(at), flops=number) for at, number in enumerate(side)]
            for side in sides
        )
        pairs = {(sides[0][i], sides[1][j]) for j, i in align(old, new).items()}
        assert pairs >= {(number, number) for number in set(sides[0]) & set(sides[1])}


def test_findings_that_came():
    old, same, new = (Finding(rule=rule, severity="low", message="", fix="") for rule in "abc")
    assert new_findings([same, new], [old, same]) == [new]
