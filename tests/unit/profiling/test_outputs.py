import numpy as np
import pytest

from batchgauge.errors import ModelError
from batchgauge_profiling.outputs.arrays import output_error, to_arrays


def test_output_error_is_relative_to_the_largest_expected_value():
    def error(actual, expected):
        return output_error(to_arrays(actual), to_arrays(expected))

    scores, flags = np.array([1.0, -4.0, np.nan]), np.array([True, False])
    expected = {"scores": scores, "flags": flags}
    assert error([np.array([2.0, -4.0, np.nan]), flags], expected) == 0.25
    assert error({"flags": flags, "scores": scores}, expected) == 0
    assert error(np.array([0], np.uint8), np.array([2], np.uint8)) == 1
    assert error("text", "text") is None
    for wrong in ([np.array([1.0, np.nan, np.nan]), flags], [scores]):
        with pytest.raises(ModelError):
            error(wrong, expected)
