"""Configs as people write them."""

import enum
import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from batchgauge.config.load import SECTIONS, parse_config, read_config
from batchgauge.config.schema import Config
from batchgauge.errors import InputError, LimitError
from batchgauge.limits import Limits

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=200)
PLAIN = {
    "name": "café",
    "labels": {"commit": "0123456"},
    "inputs": [{"name": "x", "shape": [1, "seq"], "dtype": "float16"}, {"value": [1, "a", None]}],
    "dims": {"seq": [8, 4]},
    "batch_sizes": [1, 2, 4],
    "gate": {"max_output_error": 1e-05},
}


def refusal(data, kind=InputError, **limits) -> str:
    with pytest.raises(kind) as caught:
        parse_config(data, Limits(**limits))
    message = str(caught.value)
    assert "\0" not in message
    assert len(message.encode()) < 4000
    return message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text",
    [json.dumps(PLAIN, indent="\t", ensure_ascii=False), yaml.safe_dump(PLAIN, allow_unicode=True)],
    ids=["json", "yaml"],
)
def test_encodings_and_line_ends(text, newline, encoding):
    text = "\ufeff" * (encoding == "utf-16-be") + text
    config = parse_config(text.replace("\n", newline).encode(encoding))
    assert config.model_dump(exclude_unset=True) == PLAIN


@pytest.mark.parametrize("text", ["", b"", "  \n", "# nothing\n", "---\n", "{}", "null", "gate:\n"])
def test_an_empty_config_is_the_default(text):
    assert parse_config(text).model_dump() == Config().model_dump()


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        *((f"dtype: {word}", "dtype", "float16") for word in ("fp16", "HALF", "torch.float16")),
        ("dtype: BF16", "dtype", "bfloat16"),
        ("dtype: None", "dtype", None),
        ("target_device: GPU", "target_device", "cuda"),
        ("target_device: DeviceKind.CPU", "target_device", "cpu"),
        ("timing: End-To-End", "timing", "end_to_end"),
        ("runners: onnxcpu, TORCHSCRIPTCPU", "runners", ["OnnxCPU", "TorchScriptCPU"]),
        ("target_formats: TorchScript", "target_formats", ["torchscript"]),
        *(
            (f"batch_sizes: {sizes}", "batch_sizes", [1, 2, 4])
            for sizes in ('"1,2,4"', "1, 2, 4", "(1, 2, 4)", "[1 2 4]", "[4, 2.0, '1', 1]")
        ),
        ("batch_sizes: !!python/tuple [1, 2]", "batch_sizes", [1, 2]),
        ("batch_sizes: 8", "batch_sizes", [8]),
        ("timeout_s: 1e3", "timeout_s", 1000),
        ("repeat: 1_000", "repeat", 1000),
        ("stability_percentage: 2.5 %", "stability_percentage", 2.5),
        ("autocast: Yes", "autocast", True),
        ("name: 1.10", "name", "1.10"),
        ("{'seed': 3,}", "seed", 3),
        ("seed: 3\n---\n", "seed", 3),
    ],
)
def test_spellings(text, key, value):
    assert getattr(parse_config(text), key) == value


@pytest.mark.parametrize(
    ("written", "shape"),
    [
        ("1x3x224x224", [1, 3, 224, 224]),
        ("1 \u00d7 3 X 8", [1, 3, 8]),
        ("[1x3]", [1, 3]),
        ("1xmax_lenx4", [1, "max_len", 4]),
        ("batch x seq", ["batch", "seq"]),
        ("[1, conv1x1]", [1, "conv1x1"]),
        ("1, conv1x1", [1, "conv1x1"]),
        ("torch.Size([2, 8])", [2, 8]),
        ("(None, 8,)", [-1, 8]),
        ("-1x8", [-1, 8]),
        ("[]", []),
    ],
)
def test_shapes(written, shape):
    assert parse_config(f"inputs:\n- shape: {written}").inputs[0].shape == shape


@pytest.mark.parametrize("label", ["0123456", "1e10", "1.10", "no", "null", "2026-01-02", "1:30"])
def test_a_label_stays_as_written(label):
    text = f"labels:\n  {label}: {label}"
    assert parse_config(text).labels == {label: label}
    assert parse_config(json.dumps(read_config(text))).labels == {label: label}


def test_a_json_number_as_a_label_keeps_its_spelling():
    labels = parse_config('{"labels": {"a": 1e10, "b": 1.10, "c": true}}').labels
    assert labels == {"a": "1e10", "b": "1.10", "c": "true"}


def test_literals_keep_their_types_and_null_differs_from_absent():
    text = "inputs: [{value: [1, 1.0, 1e3, '1', true, none, None, {a: 2}]}, {value: null}, {}]"
    config = parse_config(parse_config(text).model_dump_json())
    assert repr(config.inputs[0].value) == "[1, 1.0, 1000.0, '1', True, 'none', None, {'a': 2}]"
    assert [spec.is_literal for spec in config.inputs] == [True, True, False]


def test_anchors_and_merges():
    config = parse_config("inputs:\n- &a {name: a, shape: 1x8}\n- {<<: *a, name: b}")
    assert [(spec.name, spec.shape) for spec in config.inputs] == [("a", [1, 8]), ("b", [1, 8])]


def test_python_objects():
    device = enum.Enum("DeviceKind", {"CPU": "cpu"}).CPU
    config = parse_config({"target_device": device, "batch_sizes": range(1, 3), "labels": {1: 2}})
    assert (config.target_device, config.batch_sizes, config.labels) == ("cpu", [1, 2], {"1": "2"})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("batch_size: 4", ["`batch_size`", "`batch_sizes`"]),
        ("Name: a", ["Did you mean `name`"]),
        ("device: cpu", ["`target_device`"]),
        ("max_slowdown_percent: 2", ["under `gate`"]),
        ("gate: {max_slowdown: 2}", ["`gate.max_slowdown`", "`max_slowdown_percent`"]),
        ("inputs: [{shap: 1x2}]", ["`inputs[0].shap`", "`shape`"]),
        ("seed: 1\nseed: 2", ["`seed`", "twice"]),
        ('{"gate": {"max_time_s": 1, "max_time_s": 1}}', ["`max_time_s`", "twice"]),
        ("seed: 010", ["`seed`", "ambiguous"]),
        ("batch_sizes: 1,000", ["`batch_sizes", "ambiguous"]),
        ("repeat: 1.000", ["`repeat`", "ambiguous"]),
        ("timeout_s: 1:30", ["`timeout_s`", "`1:30`"]),
        ("timeout_s: 2,5", ["`timeout_s`"]),
        ("throughput_cutoff_threshold: 5%", ["`throughput_cutoff_threshold`"]),
        ("inputs: [{value: yes}]", ["`inputs[0].value`", "ambiguous"]),
        ("inputs: [{value: 9223372036854775808}]", ["64 bits"]),
        ('{"timeout_s": NaN}', ["`timeout_s`"]),
        ('{"timeout_s": 1e999}', ["finite"]),
        pytest.param('{"seed": %s}' % ("9" * 5000), ["`seed`"], id="huge"),
        pytest.param("seed: %sx" % ("9" * 500_000), ["`seed`"], id="digits without end"),
        ("window_size: true", ["`window_size`"]),
        ("window_size: 0", ["`window_size`", "equal to 1"]),
        ("priority: 11", ["`priority`", "10"]),
        ("batch_sizes: []", ["`batch_sizes`"]),
        ("batch_sizes: [1.5]", ["whole"]),
        ("batch_sizes: [1]\nmax_batch_size: 4", ["`max_batch_size` and `batch_sizes`"]),
        ("max_trials: 2", ["`max_trials` (2)"]),
        ("runners: [OnnxCUDAA]", ["did you mean `OnnxCUDA`"]),
        ("dtype: int8", ["`float16`"]),
        ("inputs: [{dtype: int}]", ["`int32`", "`int64`"]),
        ("inputs: [{shape: '1,,3'}]", ["missing"]),
        ("inputs: [{value: 1, shape: [1]}]", ["literal", "`shape`"]),
        ("inputs: [{low: 5, high: 5}]", ["exclusive"]),
        ("inputs: [{dtype: uint8, high: 300}]", ["256"]),
        ("inputs: [{name: a}, {name: a}]", ["`a`", "twice"]),
        ("inputs: [{name: a}, {name: a.b}]", ["`a`", "whole"]),
        ("inputs: [{name: a..b}]", ["path"]),
        ("inputs: {x: 1x8}", ["list of mappings"]),
        ("dims: {seq: [8, 8]}", ["`seq`", "twice"]),
        ("baseline: {branch: main, job: a}", ["exactly one"]),
        ("baseline: main", ["`branch`"]),
        ('{"name": "a\\u0000"}', ["`name`", "NUL"]),
        ('{"labels": {"\\ud800": "a"}}', ["surrogate"]),
        ("name: a\0", ["NUL"]),
        ("name: \ud800", ["Unicode"]),
        ("name: café".encode("cp1252"), ["UTF-8", "line 1"]),
        ("gate:\n\tmax_time_s: 1", ["spaces", "line 2"]),
        ('{"seed": 1\n "name": "a"}', ["line 2"]),
        ("```yaml\nseed: 1\n```", ["Markdown", "line 1"]),
        ("seed:\u00a01\nname: a", ["no-break space", "line 1"]),
        ('{\n// why\n"seed": 1,\n"name": "a"}', ["comments", "line 2"]),
        ("seed: 1\nname: a: b", ["line 2", "`name: a: b`"]),
        ("name: {{ name }}", ["template"]),
        ("seed: 1\n---\nseed: 2", ["more than one"]),
        ("name: !!python/name:os.getcwd ''", ["tag"]),
        ("name: &a [*a]", ["alias"]),
        ("[1, 2]", ["mapping"]),
        ("config.yaml", ["@"]),
    ],
)
def test_refusals_name_the_cause(text, words):
    message = refusal(text)
    assert all(word in message for word in words), message


def test_limits():
    assert "max_config_bytes" in refusal("name: " + "é" * 40, LimitError, max_config_bytes=64)
    for deep in ("[" * 100_000, "a: " + "[" * 100_000, '{"a":' * 33 + "1" + "}" * 33):
        assert "max_config_depth" in refusal(deep, LimitError)
    laughs = "".join(f"k{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    assert "aliases" in refusal("k0: &a0 lol\n" + laughs, LimitError)
    chain = "".join(f"k{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))
    assert "max_config_depth" in refusal("k0: &a0 x\n" + chain, LimitError)
    for many in ("seed: [%s1]", '{"seed": [%s1]}'):
        assert "100,000 values" in refusal(many % ("1," * 100_000), LimitError)
    loop = {}
    loop["gate"] = loop
    assert "max_config_depth" in refusal(loop, LimitError)


KEYS = st.sampled_from(sorted({key for model in SECTIONS.values() for key in model.model_fields}))
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
VALUES = st.recursive(
    SCALARS | st.sampled_from(["1x3", "1,2", "fp16", "cpu", "OnnxCPU", "1e3", "010"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@SEEDED
@given(st.dictionaries(KEYS, VALUES, max_size=2), st.sampled_from([json.dumps, yaml.safe_dump]))
def test_any_document_is_refused_or_survives_its_own_dump(document, dump):
    try:
        config = parse_config(dump(document))
    except InputError as error:
        str(error).encode()
    else:
        assert parse_config(config.model_dump_json()).model_dump() == config.model_dump()


@SEEDED
@given(st.binary(max_size=30) | st.text("{}[]:,-&*!|>'\"#%?< \n\ta1\\", max_size=30))
def test_any_bytes_are_read_or_refused(data):
    try:
        assert isinstance(parse_config(data), Config)
    except InputError as error:
        assert error.code == "invalid_config"


def test_the_config_page_lists_every_key_with_its_default():
    page = (Path(__file__).parents[3] / "docs/config.md").read_text()
    listed = dict(re.findall(r"^\| `([\w.\[\]]+)` \| (?:`(.*?)` )?\|.*\|$", page, re.MULTILINE))
    expected = {}
    for section, model in SECTIONS.items():
        prefix = {"": "", "inputs": "inputs[]."}.get(section, f"{section}.")
        for key, field in model.model_fields.items():
            if section or key not in SECTIONS.keys() - {"inputs"}:
                default = field.get_default(call_default_factory=True)
                expected[prefix + key] = (
                    "" if default is None or field.is_required() else json.dumps(default)
                )
    assert listed == expected
