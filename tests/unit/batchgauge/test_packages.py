"""What an upload is said to be, before any model is loaded."""

import gzip
import hashlib
import io
import json
import os
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from batchgauge.errors import InputError, LimitError
from batchgauge.limits import Limits
from batchgauge.packages import extract_model, inspect_package, read_member
from batchgauge.packages.formats import triton_config
from batchgauge.packages.samples import inspect_sample
from tests.support import cases
from tests.support.cases import members_of, written, zipped

NAVIGATOR = Path(__file__).parents[2] / "data/navigator"
NAV = members_of((NAVIGATOR / "mlp.nav").read_bytes())
MODEL, OTHER = NAV["torchscript-trace/model.pt"], NAV["torchscript-script/model.pt"]
CHECKPOINT = written(lambda file: torch.save({"w": torch.ones(2)}, file))
ARRAYS = {"x": np.ones((2, 8), np.float32), "mask": np.ones((2, 8), bool)}
NPZ = written(lambda file: np.savez(file, **ARRAYS))
SAFETENSORS = safetensors.numpy.save(ARRAYS)
TRITON = 'max_batch_size: 8\ninput [{ name: "x" data_type: TYPE_FP32 dims: [ 32 ] }]'

REFUSED = {
    "state_dict": ("checkpoint", "torch.jit.trace"),
    "lfs_pointer": ("lfs_pointer", "git lfs pull"),
    "truncated": ("truncated_file", "cut short"),
    "empty_file": ("empty_file", "empty"),
}
KINDS = {
    "export_pt2": "pt2",
    "zipped_folder": "zip",
    "torchserve_mar": "mar",
    "triton_repository": "triton",
}


@pytest.fixture
def upload(tmp_path):
    def write(content: bytes | dict) -> Path:
        path = tmp_path / "upload"
        path.write_bytes(zipped(content) if isinstance(content, dict) else content)
        return path

    return write


def refusal(path, read=inspect_package, **limits) -> InputError:
    with pytest.raises(InputError) as caught:
        read(path, Limits(**limits))
    return caught.value


def with_a_damaged_weight(model: bytes) -> bytes:
    weight = max((data for name, data in members_of(model).items() if "/data/" in name), key=len)
    at = model.index(weight) + 5
    return model[:at] + bytes([model[at] ^ 1]) + model[at + 1 :]


@pytest.mark.parametrize("name", cases.NAMES)
def test_every_case(name, tmp_path):
    path = cases.build_case(name, tmp_path).path
    if name in REFUSED:
        error = refusal(path)
        assert error.code == REFUSED[name][0]
        assert REFUSED[name][1] in str(error)
    else:
        package = inspect_package(path)
        assert package.kind == KINDS.get(name, "torchscript")
        assert package.models[0].quantized == (name == "quantized_dynamic")


def test_public_files():
    if not (folder := os.environ.get("BATCHGAUGE_PUBLIC_MODELS")):
        pytest.skip("BATCHGAUGE_PUBLIC_MODELS is not set")
    paths = {path.name: path for path in Path(folder).iterdir() if path.suffix != ".tsv"}
    assert refusal(paths.pop("tchrs_foo1_first.pt")).code == "legacy_format"
    nav = inspect_package(paths.pop("navigator_torch_identity.nav"))
    assert [model.format for model in nav.models] == ["torchscript", "torchscript", "onnx"]
    assert {inspect_package(path).kind for path in paths.values()} == {"torchscript"}


@pytest.mark.filterwarnings("ignore:Lite Interpreter is deprecated")
@pytest.mark.parametrize("flatbuffer", [False, True])
def test_a_lite_file_is_torchscript(flatbuffer, upload):
    module = torch.jit.script(cases.Mlp())
    lite = module._save_to_buffer_for_lite_interpreter(_use_flatbuffer=flatbuffer)
    assert inspect_package(upload(lite)).kind == "torchscript"
    assert inspect_package(upload({"app/model.ptl": lite})).models[0].format == "torchscript"


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (
            written(lambda f: torch.save(torch.ones(1), f, _use_new_zipfile_serialization=False)),
            "checkpoint",
            "torch.save",
        ),
        (pickle.dumps({"a": 1}), "not_a_model", "pickle"),
        (SAFETENSORS, "not_a_model", "safetensors"),
        (NPZ, "not_a_model", "`samples`"),
        (b"\x08\x08\x12\x07pytorch\x1a\x032.1", "truncated_file", "ONNX"),
        (b"\n<!DOCTYPE html><title>404</title>", "not_a_model", "HTML"),
        ("<html>Sign in</html>".encode("utf-16"), "not_a_model", "UTF-16 text"),
        (b"<?xml version='1.0'?><Error>AccessDenied</Error>", "not_a_model", "XML"),
        (b'{"error": "Entry not found"}', "not_a_model", "Entry not found"),
        (b"model.pt", "not_a_model", "@"),
        (gzip.compress(MODEL), "not_a_model", "gzip"),
        (bytes(range(200, 256)), "not_a_model", "c8 c9"),
        (bytes(4096), "damaged_file", "zeros"),
        (MODEL.decode("latin-1").encode("utf-16"), "damaged_file", "PowerShell"),
        (b"PK", "truncated_file", "2 bytes"),
        (MODEL[:-1], "truncated_file", hashlib.sha256(MODEL[:-1]).hexdigest()),
        (zipped({"m.pt": MODEL}, zipfile.ZIP_STORED)[:-30], "truncated_file", "cut short"),
        (with_a_damaged_weight(MODEL), "damaged_file", "CRC"),
        ({"a/m.pt": with_a_damaged_weight(MODEL)}, "damaged_file", "`a/m.pt`"),
        (NAV | {"torchscript-trace/model.pt": with_a_damaged_weight(MODEL)}, "damaged_file", "CRC"),
        (zipped({"m.pt": MODEL}, zipfile.ZIP_BZIP2), "invalid_package", "bzip2"),
        ({"a.pt": MODEL, "b.pt": OTHER}, "ambiguous_package", "`a.pt`, `b.pt`"),
        ({"best.pth": CHECKPOINT, "notes.txt": "x"}, "checkpoint", "`best.pth`"),
        ({"m.pt": "version https://git-lfs.github.com/spec/v1\n"}, "lfs_pointer", "`m.pt`"),
        ({"m.nav": zipped(NAV)}, "not_a_model", "upload it alone"),
        ({"notes.txt": "x"}, "not_a_model", "`notes.txt`"),
        ({}, "not_a_model", "no TorchScript"),
        ({"../m.pt": MODEL}, "unsafe_archive", "../m.pt"),
        ({"/m.pt": MODEL}, "unsafe_archive", "/m.pt"),
        ({"a\\..\\..\\m.pt": MODEL}, "unsafe_archive", "leaves"),
        ({"MAR-INF/MANIFEST.json": "{}"}, "invalid_package", "serializedFile"),
        (
            {"MAR-INF/MANIFEST.json": '{"model": {"serializedFile": "w"}}', "w": CHECKPOINT},
            "checkpoint",
            "`w`",
        ),
        ({"m/config.pbtxt": "\ninput [ {", "m/1/model.pt": MODEL}, "invalid_package", "`2:"),
        (
            {"config.pbtxt": "max_batch_size: x", "1/model.pt": MODEL},
            "invalid_package",
            "max_batch",
        ),
        ({"status.yaml": NAV["status.yaml"]}, "invalid_package", "no TorchScript"),
        (NAV | {"status.yaml": "config: 3"}, "invalid_package", "status.yaml"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_is_no_model_is_named(content, code, words, upload):
    error = refusal(upload(content))
    assert (error.code, words in str(error)) == (code, True), error


@pytest.mark.parametrize(
    "members",
    [
        {"a\\b\\weights": MODEL},
        {"./m.pt": MODEL, "copy.pt": MODEL},
        {"m.pt": MODEL, "last.ckpt": CHECKPOINT, "x.npz": NPZ, "._m.pt": OTHER},
        {"run/m.pt": MODEL, "run/status.yaml": "ok: 1", "run/data.pkl": "x"},
    ],
)
def test_a_folder_gives_up_its_one_model(members, upload, tmp_path):
    path = upload(members)
    [model] = inspect_package(path).models
    extracted = extract_model(path, model, tmp_path / "job")
    assert extracted.is_relative_to(tmp_path / "job")
    assert extracted.read_bytes() == MODEL


def test_a_broken_model_beside_the_good_one_is_mentioned(upload):
    [notice] = inspect_package(upload({"old.pt": MODEL, "new.pt": OTHER[:999]})).notices
    assert "`new.pt` in the archive is cut short" in notice.message


def test_navigator_packages():
    text = inspect_package(NAVIGATOR / "text.nav")
    assert [model.key for model in text.models] == ["torchscript-script", "torchscript-trace"]
    assert text.sample.structure == {"attention_mask": "input__0", "input_ids": "input__1"}
    assert (text.settings["batch_sizes"], text.settings["stability_percentage"]) == ([1, 2], 50)
    assert "target_device" not in text.settings
    with np.load(io.BytesIO(read_member(NAVIGATOR / "text.nav", text.sample.member))) as sample:
        assert set(sample) == set(text.sample.names)
    unbatched = inspect_package(NAVIGATOR / "nobatch.nav")
    assert unbatched.settings["batch_dim"] is unbatched.sample.batch_dim is None


def test_a_navigator_package_without_a_sample_declares_its_inputs(upload):
    members = {f"ws/{name}": data for name, data in NAV.items() if "profiling" not in name}
    package = inspect_package(upload(members))
    assert (package.sample, package.inputs[0].shape) == (None, [-1, 32])


def test_a_broken_onnx_copy_does_not_stop_a_navigator_package(upload):
    status = NAV["status.yaml"].replace(b"format: torch\n", b"format: onnx\n")
    status = status.replace(b"torch/----", b"onnx/model.onnx")
    package = inspect_package(upload(NAV | {"onnx/model.onnx": "graph", "status.yaml": status}))
    assert {model.format for model in package.models} == {"torchscript"}
    assert "onnx/model.onnx" in package.notices[-1].message


def test_triton_versions_are_numbers_and_inputs_follow_their_indexes(upload):
    config = """\ufeff# A comment with "quotes" and {braces}\r
        default_model_filename: 'net.pt' max_batch_size: 4
        input { name: "mask__1", data_type: TYPE_BOOL, dims: -1 dims: 2 }
        input: [{ name: "ids__0" data_type: TYPE_INT64 dims: [1] reshape: { shape: [] } }]"""
    members = {"r/m/config.pbtxt": config, "r/m/9/net.pt": OTHER, "r/m/10/net.pt": MODEL}
    members |= {"r/pre/config.pbtxt": 'backend: "python"', "r/pre/1/model.py": ""}
    package = inspect_package(upload(members))
    assert (package.models[0].member, package.settings) == ("r/m/10/net.pt", {"max_batch_size": 4})
    assert "version 10" in package.notices[0].message
    assert [(spec.name, spec.shape, spec.dtype) for spec in package.inputs] == [
        ("ids__0", [1], "int64"),
        ("mask__1", [1, -1, 2], "bool"),
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_triton_fields_that_are_not_used_are_skipped(upload, newline):
    config = """name: "m [a]" platform: "pytorch_libtorch"
        output [ { name: "y" data_type: TYPE_FP32 dims: [ -1, 10 ] }, { name: "z" dims: [] } ]
        instance_group [ { count: 2 kind: KIND_GPU gpus: [ 0, 1 ] } ]  # it's [two]
        dynamic_batching { preferred_batch_size: [ 4, 8 ] }
        sequence_batching { control_input [ { control [ { fp32_false_true: [ 0, 1.5 ] } ] } ] }
        parameters: { key: "INFERENCE_MODE" value: { string_value: "true" } }
        version_policy: { latest { num_versions: 1 } }
    """
    config = (config + TRITON).replace("\n", newline)
    package = inspect_package(upload({"config.pbtxt": config, "1/model.pt": MODEL}))
    assert (package.settings, package.inputs[0].shape) == ({"max_batch_size": 8}, [1, 32])


def test_a_huge_zip_directory_is_refused_before_it_is_parsed(upload, monkeypatch):
    path = upload({f"{number:060}": "" for number in range(11_000)})
    monkeypatch.setattr(zipfile, "ZipInfo", None)
    assert refusal(path, max_archive_members=10_000).code == "too_many_members"


def test_triton_without_batching_and_with_a_pinned_version(upload):
    config = TRITON.replace("8", "0") + "version_policy: { specific: { versions: [1] } }"
    package = inspect_package(
        upload({"config.pbtxt": config, "1/model.pt": MODEL, "2/model.pt": ""})
    )
    assert (package.settings, package.inputs[0].shape) == ({"batch_dim": None}, [32])


@pytest.mark.parametrize(
    ("content", "limit", "value"),
    [
        (MODEL, "max_upload_bytes", 1000),
        (MODEL, "max_archive_members", 3),
        ({"m.pt": MODEL}, "max_archive_members", 3),
        ({"m.pt": MODEL, "zeros": bytes(10**6)}, "max_unpacked_bytes", 10**6),
        ({"m.pt": zipped({"a/data/0": bytes(10**6)})}, "max_unpacked_bytes", 10**5),
    ],
    ids=["upload", "members", "inner members", "unpacked", "inner unpacked"],
)
def test_limits(content, limit, value, upload):
    error = refusal(upload(content), **{limit: value})
    assert isinstance(error, LimitError)
    assert limit in error.message


@pytest.mark.parametrize(
    ("read", "original"),
    [
        (inspect_package, MODEL),
        (
            inspect_package,
            zipped({"config.pbtxt": TRITON, "1/model.pt": MODEL}, zipfile.ZIP_STORED),
        ),
        (inspect_sample, NPZ),
        (inspect_sample, SAFETENSORS),
    ],
    ids=["torchscript", "triton", "npz", "safetensors"],
)
def test_any_damage_is_refused_or_changes_nothing(read, original, upload):
    expected, refused = read(upload(original)), 0
    chance = random.Random(0)
    for _ in range(300):
        damaged = bytearray(original)
        # Headers and the directory are at the two ends.
        at = chance.choice([1, -1]) * chance.randrange(
            min(len(original), chance.choice([120, 3000]))
        )
        damaged[at] = chance.choice([0, 255, damaged[at] ^ 1, chance.randrange(256)])
        try:
            assert read(upload(bytes(damaged))) == expected
        except InputError:
            refused += 1
    assert refused > 50


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.text("ab1:{}[]<>,;\"'#\\ \n-", max_size=25))
def test_any_pbtxt_is_read_or_refused(text):
    try:
        json.dumps(triton_config.parse(text.encode()))
    except ValueError as error:
        assert type(error) is ValueError


def test_sample_formats(upload):
    assert inspect_sample(upload(NPZ)) == "npz"
    odd = written(lambda f: np.savez_compressed(f, a=np.float16(1), b=np.ones((3, 0), ">i4").T))
    assert inspect_sample(upload(odd)) == "npz"
    assert inspect_sample(upload(SAFETENSORS)) == "safetensors"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (written(lambda f: np.savez(f, x={"a": 1})), "`x`, of pickled objects"),
        (written(lambda f: np.savez(f, x=["text"])), "only numbers"),
        (written(lambda f: np.savez(f)), "no arrays"),
        (written(lambda f: np.save(f, np.ones(2))), "numpy.savez"),
        (zipped({"x.npy": members_of(NPZ)["x.npy"][:-4]}), "does not fill"),
        (CHECKPOINT, "written by torch"),
        (NPZ[:200], "cut short"),
        (SAFETENSORS[:-1], "cut short"),
        (b"", "empty"),
        (b"1,2,3\n", "neither"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_samples_are_named(content, words, upload):
    assert words in str(refusal(upload(content), inspect_sample))
