"""Match the operators of two versions of a model by what they are, and not by their names."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Shapes = tuple[tuple[int, ...], ...]
_Scores = NDArray[np.int64]

# What each equal feature adds to a match, in the order of `_features`. Names only break ties.
_POINTS = np.array([40, 200, 40, 20, 20, 10, 400, 2, 1])
_KIND, _PATH = 0, 7
_MOST_CELLS = 4_000_000
"""A larger table is split in two, so that memory stays linear in the number of operators."""


@dataclass(frozen=True)
class Node:
    """One operator that ran, in the same terms for every format and runtime."""

    name: str
    kind: str
    layer: str
    layer_type: str
    input_shapes: Shapes = ()
    output_shapes: Shapes = ()
    weight_shapes: Shapes = ()
    dtype: str | None = None
    flops: int = 0
    source: str | None = None
    fingerprint: int | None = None
    """Of its weights' values. It tells apart layers of one shape, unless they were retrained."""

    @property
    def structure(self) -> Hashable:
        shapes = self.input_shapes, self.output_shapes, self.weight_shapes
        return self.kind, shapes, self.dtype, self.flops


def align(old: Sequence[Node], new: Sequence[Node]) -> dict[int, int]:
    """For each new operator that has a counterpart, the counterpart's index.

    This is the common subsequence with the most points, and then the operators that only moved.
    """
    codes: dict[Hashable, int] = {}

    def encoded(nodes: Sequence[Node]) -> _Scores:
        rows = [[codes.setdefault(f, len(codes)) for f in row] for row in _features(nodes)]
        return np.array(rows, dtype=np.int64).reshape(len(nodes), len(_POINTS))

    matches = dict(_subsequence(encoded(old), encoded(new), 0, 0))
    unmatched: dict[Hashable, deque[int]] = defaultdict(deque)
    for index in sorted(set(range(len(old))) - set(matches.values())):
        unmatched[old[index].structure].append(index)
    for index, node in enumerate(new):
        if index not in matches and unmatched[node.structure]:
            matches[index] = unmatched[node.structure].popleft()
    return matches


def _features(nodes: Sequence[Node]) -> Iterator[tuple[Hashable, ...]]:
    # An operator without weights is known by the last weights before it.
    fingerprint = None
    for node in nodes:
        fingerprint = node.fingerprint or fingerprint
        yield (
            node.kind,
            node.structure,
            node.weight_shapes,
            node.input_shapes,
            node.output_shapes,
            node.dtype,
            fingerprint,
            node.layer,
            node.source,
        )


def _subsequence(old: _Scores, new: _Scores, i: int, j: int) -> Iterator[tuple[int, int]]:
    """Hirschberg's algorithm. `i` and `j` are the offsets of the two slices."""
    if len(old) > 1 and len(old) * len(new) > _MOST_CELLS:
        half = len(old) // 2
        (before,) = deque(_table(old[:half], new), maxlen=1)
        (after,) = deque(_table(old[half:][::-1], new[::-1]), maxlen=1)
        cut = int(np.argmax(before + after[::-1]))
        yield from _subsequence(old[:half], new[:cut], i, j)
        yield from _subsequence(old[half:], new[cut:], i + half, j + cut)
        return
    table, row, column = list(_table(old, new)), len(old), len(new)
    while row and column:
        if table[row][column] == table[row][column - 1]:
            column -= 1
        elif table[row][column] == table[row - 1][column]:
            row -= 1
        else:
            row, column = row - 1, column - 1
            yield j + column, i + row


def _table(old: _Scores, new: _Scores) -> Iterator[_Scores]:
    """Row by row, the most points that each pair of prefixes can score."""
    by_feature = np.ascontiguousarray(new.T)
    best = np.zeros(len(new) + 1, dtype=np.int64)
    yield best
    for features in old:
        equal = by_feature == features[:, None]
        # Another kind of operator under the same name replaced it, as GELU may replace ReLU.
        points = np.where(equal[_KIND], np.einsum("f,fn->n", _POINTS, equal), equal[_PATH])
        best = np.maximum.accumulate(np.append(0, np.maximum(best[1:], best[:-1] + points)))
        yield best
