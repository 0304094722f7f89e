"""Say why two models differ: by layer, by operator and by finding. Pure functions."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from batchgauge.audit import Finding
from batchgauge.comparison import Change
from batchgauge.render import units
from batchgauge.stats.paired import ERROR_RATE
from batchgauge_profiling.layers.alignment import Node, align

Times = NDArray[np.float64]

# A layer that does the same work still runs a little differently among other neighbours.
_LEAST_RATIO = 1.05
_LEAST_SHARE_OF_PASS = 0.001
_CLOCK_MS = 0.0005
"""Added to both sides of a ratio, since an operator may take no time on a GPU."""


@dataclass
class Profile:
    """One model's operators, and their times in each process: a row for each pass."""

    nodes: Sequence[Node]
    processes: list[Times] = field(default_factory=list)

    def time_ms(self, indices: list[int]) -> list[Times]:
        return [passes[:, indices].sum(axis=1) for passes in self.processes]


@dataclass
class _Row:
    """The operators that one row of the comparison stands for, by index."""

    old: list[int] = field(default_factory=list)
    new: list[int] = field(default_factory=list)


def layer_changes(old: Profile, new: Profile) -> list[Change]:
    """The layers that really changed, the largest rise first."""
    return _real_changes(old, new, list(_layer_rows(old.nodes, new.nodes)), _describe_layer)


def operator_changes(old: Profile, new: Profile) -> list[Change]:
    rows: dict[str, _Row] = defaultdict(_Row)
    for index, node in enumerate(old.nodes):
        rows[node.kind].old.append(index)
    for index, node in enumerate(new.nodes):
        rows[node.kind].new.append(index)
    return _real_changes(old, new, list(rows.values()), _describe_operator)


def new_findings(findings: Sequence[Finding], known: Sequence[Finding]) -> list[Finding]:
    """Those whose rule is new, or now applies in more places."""
    counts = {finding.rule: finding.count for finding in known}
    return [finding for finding in findings if finding.count > counts.get(finding.rule, 0)]


def _layer_rows(old: Sequence[Node], new: Sequence[Node]) -> Iterator[_Row]:
    """A row for each new layer, and one for each old layer of which nothing is left."""
    matches = align(old, new)
    rows: dict[Hashable, _Row] = defaultdict(_Row)
    successors: dict[str, Counter[str]] = defaultdict(Counter)
    for index, node in enumerate(new):
        rows[node.layer].new.append(index)
        if index in matches:
            rows[node.layer].old.append(matches[index])
            successors[old[matches[index]].layer][node.layer] += 1
    for index in sorted(set(range(len(old))) - set(matches.values())):
        layer = old[index].layer
        key = successors[layer].most_common(1)[0][0] if successors[layer] else ("removed", layer)
        rows[key].old.append(index)
    return (_Row(sorted(row.old), row.new) for row in rows.values())


def _real_changes(
    old: Profile,
    new: Profile,
    rows: list[_Row],
    describe: Callable[[list[Node], list[Node]], Change],
) -> list[Change]:
    pass_ms = max(_typical([p.sum(axis=1) for p in side.processes]) for side in (old, new))
    changes = []
    for row in rows:
        before, after = [old.nodes[i] for i in row.old], [new.nodes[i] for i in row.new]
        before_ms, after_ms = old.time_ms(row.old), new.time_ms(row.new)
        # Passes that ran side by side share the machine's state, and processes are independent.
        pairs = list(zip(before_ms, after_ms, strict=True))
        differences = [float(np.median(b - a)) for a, b in pairs]
        change = describe(before, after)
        change.change_ms = float(np.mean(differences))
        change.baseline_ms = _typical(before_ms) if before else None
        change.candidate_ms = _typical(after_ms) if after else None
        change.change_flops = sum(n.flops for n in after) - sum(n.flops for n in before)
        if math.isfinite(margin := _margin(differences, ERROR_RATE)):
            # An added layer can't save time, nor can a removed one cost any.
            change.low_ms = max(change.change_ms - margin, -math.inf if before else 0)
            change.high_ms = min(change.change_ms + margin, math.inf if after else 0)
        is_edited = Counter(n.structure for n in before) != Counter(n.structure for n in after)
        is_seen = abs(change.change_ms) > margin and (is_edited or _surely_moved(pairs, len(rows)))
        matters = abs(change.change_ms) >= _LEAST_SHARE_OF_PASS * pass_ms
        if change.change_flops or (matters and (is_seen or change.status != "changed")):
            changes.append(change)
    return sorted(changes, key=lambda change: -change.change_ms)


def _surely_moved(pairs: list[tuple[Times, Times]], rows: int) -> bool:
    """For a row with only its time to show. All rows share the error rate, or some would pass."""
    ratios = [float(np.median(np.log((b + _CLOCK_MS) / (a + _CLOCK_MS)))) for a, b in pairs]
    return bool(abs(np.mean(ratios)) - _margin(ratios, ERROR_RATE / rows) > math.log(_LEAST_RATIO))


def _typical(processes: list[Times]) -> float:
    return float(np.mean([np.median(passes) for passes in processes]))


def _margin(values: list[float], error_rate: float) -> float:
    """Half the width of the t-interval of the values' mean."""
    if (n := len(values)) < 2:
        return math.inf
    return float(stdtrit(n - 1, 1 - error_rate / 2) * np.std(values, ddof=1) / math.sqrt(n))


def _describe_operator(before: list[Node], after: list[Node]) -> Change:
    status = "changed" if before and after else "added" if after else "removed"
    return Change(path=(after or before)[0].name, type="operator", status=status, change_ms=0)


def _describe_layer(before: list[Node], after: list[Node]) -> Change:
    change, main = _describe_operator(before, after), _main(after or before)
    change.path, change.type, change.source = main.layer, main.layer_type, main.source
    if before and after:
        if (was := _main(before).layer) != main.layer:
            change.baseline_path = was
        old, new = _traits(before), _traits(after)
        change.notes = [f"{key}: {old[key]} → {new[key]}" for key in old if old[key] != new[key]]
    return change


def _main(nodes: list[Node]) -> Node:
    return max(nodes, key=lambda node: node.flops)


def _traits(nodes: list[Node]) -> dict[str, str]:
    main = _main(nodes)
    return {
        "operator": main.kind,
        "operators": str(len(nodes)),
        "dtype": main.dtype or "none",
        "weights": units.shapes(main.weight_shapes[:1]) or "none",
        "input shapes": units.shapes(main.input_shapes) or "none",
        "output shapes": units.shapes(main.output_shapes) or "none",
    }
