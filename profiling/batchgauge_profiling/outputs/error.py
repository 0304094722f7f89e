"""The output error: the largest difference in a row, relative to that row's own size."""

from array import array
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchgauge.errors import ModelError
from batchgauge_profiling.outputs.arrays import OUTPUT_MISMATCH, Arrays, RowLayout, aligned

Floats = NDArray[np.float64]

_OUTSIZED, _GAP = 100, 50
"""A value is outsized if it is this large, and this many times the next smaller in its row."""
_HALF_MASK, _MASK = -6e4, -1e9
_WIDE_ROW = 8
"""A row with fewer values may lie near zero by chance, so its own size is no fair scale."""


def outsized(rows: Floats) -> NDArray[np.bool_]:
    """Where each row holds infinities, NaN, or values far above its others, such as a mask's."""
    found = ~np.isfinite(rows)
    sizes = np.where(found, np.inf, np.abs(rows))
    if rows.shape[1] > 1 and ((sizes >= _OUTSIZED) & ~found).any():
        ordered = np.sort(sizes, axis=1)
        above = ordered[:, 1:]
        gaps = (above >= _OUTSIZED) & (above >= _GAP * ordered[:, :-1])
        found |= sizes >= np.where(gaps, above, np.inf).min(axis=1, keepdims=True)
    return found


def both_masked(actual: Floats, expected: Floats) -> NDArray[np.bool_]:
    """A mask filled with the lowest float16 means the same as one filled with a lower number."""
    masked: NDArray[np.bool_] = (np.maximum(actual, expected) <= _HALF_MASK) & (
        np.minimum(actual, expected) <= _MASK
    )
    return masked


def as_floats(rows: NDArray[Any]) -> Floats:
    """One row on each line. A complex number counts as two."""
    flat = rows.reshape(len(rows), -1)
    return np.hstack([flat.real, flat.imag] if flat.dtype.kind == "c" else [flat], dtype=float)


class ErrorMeter:
    """Takes the outputs batch by batch. Only narrow rows are remembered, at 16 bytes each."""

    def __init__(self) -> None:
        self._worst: tuple[float, int] | None = None
        self._narrow: dict[str, array[float]] = defaultdict(lambda: array("f"))
        self._narrow_rows: dict[str, array[int]] = defaultdict(lambda: array("q"))

    def add(self, actual: Arrays, expected: Arrays, layout: RowLayout, first_row: int = 0) -> None:
        for name, ours in aligned(actual, expected).items():
            a, b = (layout.rows_of(side) for side in (ours, expected[name]))
            if a is None or b is None:
                a, b = ours[np.newaxis], expected[name][np.newaxis]
            if not b.size:
                continue
            if b.dtype.kind == "b" or (b.dtype.kind in "iu" and b.dtype.itemsize >= 4):
                # Class 998 is no nearer to class 999 than class 0 is.
                self._note((a != b).reshape(len(b), -1).any(axis=1).astype(float), first_row)
            else:
                self._add_numbers(name, as_floats(a), as_floats(b), first_row)

    def result(self) -> tuple[float, int] | None:
        """The error and its row, or None if no finite number was compared."""
        found = [self._worst] if self._worst else []
        for name, figures in self._narrow.items():
            distances, scales = np.array(figures, dtype=float).reshape(-1, 2).T
            sized = scales[scales > 0]
            typical = np.quantile(sized, 0.5, method="lower") if sized.size else 1
            errors = distances / np.maximum(scales, typical)
            found.append((float(errors.max()), self._narrow_rows[name][int(errors.argmax())]))
        return max(found, default=None)

    def _add_numbers(self, name: str, a: Floats, b: Floats, first_row: int) -> None:
        masked, finite = both_masked(a, b), np.isfinite(a) & np.isfinite(b)
        if not np.array_equal(a[~finite & ~masked], b[~finite & ~masked], equal_nan=True):
            raise ModelError(OUTPUT_MISMATCH, "The outputs are NaN or infinite in other places.")
        compared = finite & ~masked
        if not compared.any():
            return
        large = outsized(b) & compared
        distances = np.abs(np.subtract(a, b, out=np.zeros_like(b), where=compared))
        if large.any():
            own = np.divide(distances, np.abs(b), out=np.zeros_like(b), where=large)
            self._note(own.max(axis=1), first_row)
        usual = compared & ~large
        distance = distances.max(axis=1, where=usual, initial=0)
        scale = np.abs(b).max(axis=1, where=usual, initial=0)
        if b.shape[1] >= _WIDE_ROW:
            self._note(distance / np.where(scale > 0, scale, 1), first_row)
        else:
            most = np.finfo(np.float32).max
            self._narrow[name].extend(
                np.stack([distance, scale], 1).clip(max=most).ravel().tolist()
            )
            self._narrow_rows[name].extend(range(first_row, first_row + len(b)))

    def _note(self, errors: Floats, first_row: int) -> None:
        if self._worst is None or errors.max() > self._worst[0]:
            self._worst = float(errors.max()), first_row + int(errors.argmax())


def output_error(actual: Arrays, expected: Arrays, layout: RowLayout) -> float | None:
    meter = ErrorMeter()
    meter.add(actual, expected, layout)
    result = meter.result()
    return result[0] if result else None
