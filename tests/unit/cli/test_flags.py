"""`submit`'s flags, laid over a config file."""

import pytest

from batchgauge.config.load import parse_config
from batchgauge.errors import InputError
from batchgauge_cli.commands import flags


def test_a_flag_beats_the_file_and_its_rival_there():
    file = {"max_batch_size": 8, "baseline": {"job": "a"}, "gate": {"max_time_s": 9}}
    given = {"batch_sizes": "1,2", "baseline.branch": "main", "gate.max_slowdown_percent": "2%"}
    given |= flags.settings(["batch_dim=null", "labels.a.b=1e10"])
    given |= {"inputs": [flags.input_spec("ids=1x8:long:-1..9"), flags.input_spec("1x2")]}
    assert parse_config(flags.overlay(file, given)).model_dump(exclude_unset=True) == {
        "labels": {"a.b": "1e10"},
        "inputs": [
            {"name": "ids", "shape": [1, 8], "dtype": "int64", "low": -1, "high": 9},
            {"shape": [1, 2]},
        ],
        "batch_dim": None,
        "batch_sizes": [1, 2],
        "baseline": {"branch": "main"},
        "gate": {"max_slowdown_percent": 2, "max_time_s": 9},
    }


@pytest.mark.parametrize("texts", [["a"], ["=1"], ["a=1", "a=2"]])
def test_a_malformed_pair_names_its_flag(texts):
    with pytest.raises(InputError, match="--label"):
        flags.pairs("--label", texts)
