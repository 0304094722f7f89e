"""Folders, ONNX files, text and `hf:` names, as the client packs them and the API reads them."""

import contextlib
import json
import zipfile
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from batchgauge.client import hub
from batchgauge.client.folders import pack
from batchgauge.config.load import parse_config
from batchgauge.config.resolve import resolve_config
from batchgauge.errors import InputError
from batchgauge.packages import extract_model, inspect_package
from batchgauge.packages.formats.onnx_scan import scan
from batchgauge.packages.libraries import require_extra
from batchgauge.packages.samples import check_rows
from batchgauge.packages.texts import TextRow, read_rows
from harness.models.networks import export_onnx, mlp
from tests.support.cases import zipped
from tests.support.hints import snippets

FOLDER = {
    "config.json": b'{"model_type": "bert"}',
    "model.safetensors": safetensors.numpy.save({"w": np.ones(2)}),
    "vocab.txt": b"a",
}
CLUTTER = dict.fromkeys(["pytorch_model.bin", "modeling.py", "optimizer.pt", ".env"], b"x")


def folder_of(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def refusal_of(function, *arguments):
    with pytest.raises(InputError) as refusal:
        function(*arguments)
    return refusal.value


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "m.onnx"
    return export_onnx(path, mlp(), torch.ones(2, 3, 8), free=("batch", "time")).read_bytes()


def pointing_at(graph, location):
    model = onnx.load_from_string(graph)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def test_a_folder_is_packed_the_same_each_time_without_what_is_not_read(tmp_path):
    folder = folder_of(tmp_path / "bert", FOLDER | CLUTTER)
    first = pack(folder, tmp_path).read_bytes()
    (folder / "vocab.txt").touch()
    assert pack(folder, tmp_path).read_bytes() == first
    assert set(zipfile.ZipFile(tmp_path / "bert.zip").namelist()) == set(FOLDER)


def test_only_data_leaves_a_zipped_folder(tmp_path):
    path = tmp_path / "upload"
    path.write_bytes(zipped({f"m/{name}": data for name, data in (FOLDER | CLUTTER).items()}))
    extracted = extract_model(path, inspect_package(path).models[0], tmp_path)
    assert {file.name for file in extracted.parent.iterdir()} == {
        "config.json",
        "model.safetensors",
    }


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"model.safetensors": None, "pytorch_model.bin": b"x"}, "pickled_weights"),
        ({"model.safetensors": b"version https://git-lfs.github.com/spec/v1"}, "lfs_pointer"),
        ({"config.json": b"{}"}, "unknown_architecture"),
        ({"config.json": b"[1"}, "invalid_package"),
        ({"model.safetensors.index.json": b'{"weight_map": {"w": "../w"}}'}, "missing_weights"),
    ],
)
def test_a_bad_folder_is_refused_before_and_after_an_upload(tmp_path, changes, code):
    files = {name: data for name, data in (FOLDER | changes).items() if data}
    (tmp_path / "upload").write_bytes(zipped(files))
    assert refusal_of(inspect_package, tmp_path / "upload").code == code
    assert refusal_of(pack, folder_of(tmp_path / "m", files), tmp_path).code == code


def test_a_missing_extra_is_known_only_from_live_workers():
    def worker(alive=True, **versions):
        return SimpleNamespace(alive=alive, versions={"torch": "2"} | versions)

    lacking, stopped = worker(), worker(False, transformers="5")
    assert (
        "`transformers` extra" in refusal_of(require_extra, "transformers", [lacking, stopped]).hint
    )
    require_extra("transformers", [lacking, worker(transformers="5")])
    require_extra("transformers", [stopped])


@pytest.mark.parametrize("location", ["../w", "/tmp/w", "a/../../w", "C:/w", "..\\w", "."])
def test_external_data_never_leaves_the_models_folder(tmp_path, graph, location):
    (tmp_path / "zip").write_bytes(zipped({"m/m.onnx": pointing_at(graph, location), "w": "x"}))
    (tmp_path / "bare").write_bytes(pointing_at(graph, location))
    assert refusal_of(inspect_package, tmp_path / "zip").code == "unsafe_external_data"
    assert refusal_of(pack, tmp_path / "bare", tmp_path).code == "unsafe_external_data"


def test_external_data_is_found_inside_a_branch(graph):
    model = onnx.load_from_string(graph)
    inner = onnx.load_from_string(pointing_at(graph, "deep.bin")).graph
    model.graph.node.append(onnx.helper.make_node("If", ["c"], ["y"], then_branch=inner))
    found = scan([model.SerializeToString()])
    assert (found.locations, found.axes) == (["deep.bin"], ["batch", "time"])


def test_the_advice_for_stray_weights_works(tmp_path, graph, monkeypatch):
    monkeypatch.chdir(folder_of(tmp_path, {"bad.onnx": pointing_at(graph, "../w")}))
    [code] = snippets(refusal_of(inspect_package, tmp_path / "bad.onnx").hint, "onnx.save")
    large = export_onnx(tmp_path / "large.onnx", mlp(64), torch.ones(1, 64))
    exec(code, {"onnx": onnx, "model": onnx.load(large)})
    assert refusal_of(inspect_package, tmp_path / "model.onnx").code == "missing_weights"
    [model] = inspect_package(pack(tmp_path / "model.onnx", tmp_path)).models
    assert model.companions == (("weights.bin", "weights.bin"),)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data())
def test_the_scan_agrees_across_chunks_and_survives_damage(graph, data):
    size, place = data.draw(st.integers(1, 99)), data.draw(st.integers(0, len(graph) - 1))
    assert scan(graph[i : i + size] for i in range(0, len(graph), size)) == scan([graph])
    with pytest.raises(EOFError):
        scan([graph[:place]])
    with contextlib.suppress(EOFError, ValueError):
        scan([graph[:place] + data.draw(st.binary(min_size=1, max_size=4)) + graph[place + 1 :]])


@pytest.mark.parametrize(("given", "limit"), [({}, 400), ({"window_size": 25}, None)])
def test_a_window_size_that_was_set_is_never_cut_short(tmp_path, graph, given, limit):
    package = inspect_package(folder_of(tmp_path, {"m": graph}) / "m")
    config = parse_config(given)
    for _ in range(2):
        config = resolve_config(config, package, filename="m", default_device="cpu")
        assert config.max_window_ms == limit


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n\n \n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, end, encoding):
    def rows(*lines):
        (tmp_path / "rows").write_bytes((end.join(lines) + end).encode(encoding))
        return read_rows(tmp_path / "rows")

    assert rows("café", "a\u2028b") == [TextRow("café"), TextRow("a\u2028b")]
    line = json.dumps({"Text": "q", "text_pair": "p", "label": 1, "id": 7})
    assert rows(line, line) == [TextRow("q", "p", 1)] * 2


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\n \n", "no rows"),
        ("café".encode("cp1252"), "UTF-8"),
        ("café".encode("utf-16"), "UTF-8"),
        (b'{"text": "a"}\n{"text": ', "Line 2 is not"),
        (b'// export\n{"text": "a"}', "Line 1 is not"),
        (b'{"sentence": "a"}', "Its keys: `sentence`"),
        (b'{"text": "\\ud800"}', "no string"),
        (b'{"text": "a", "label": NaN}', "neither a number"),
        (b'{"text": "a", "label": 1}\n{"text": "b"}', "Only some rows have a `label`"),
        (b"fine", "no tokenizer"),
    ],
)
def test_bad_text_is_refused_by_its_cause(tmp_path, graph, data, words):
    folder_of(tmp_path, {"m": graph, "rows": data})
    package = inspect_package(tmp_path / "m")
    assert words in refusal_of(check_rows, tmp_path / "rows", package).message


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """Stands for the hub: its `files`, what was `fetched`, and an `error` for downloads."""
    state = SimpleNamespace(files={}, fetched=[], error=None)

    def download(repo, name, revision):
        if state.error:
            raise state.error
        state.fetched.append(name)
        return folder_of(tmp_path / "cache", {name: state.files[name]}) / name

    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: list(state.files))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return state


def test_only_what_a_worker_reads_is_downloaded(repository, tmp_path, graph):
    repository.files = FOLDER | CLUTTER | {"onnx/a.onnx": pointing_at(graph, "w"), "onnx/w": b"w"}
    extras = []
    assert inspect_package(hub.download("hf:o/m", tmp_path, extras.append)).kind == "transformers"
    assert set(repository.fetched) == set(FOLDER)
    package = inspect_package(hub.download("hf:o/m/onnx/a.onnx@v1", tmp_path, extras.append))
    assert (package.models[0].companions, bool(package.tokenizer)) == ((("w", "onnx/w"),), True)
    assert extras == ["transformers", "onnx"]


def test_pickles_and_gated_repositories_are_refused_before_any_weights(repository, tmp_path):
    repository.files = {"config.json": b"{}", "pytorch_model.bin": b"x"}
    assert refusal_of(hub.download, "hf:o/m", tmp_path, print).code == "pickled_weights"
    gated = huggingface_hub.errors.GatedRepoError
    repository.files, repository.error = FOLDER, gated.__new__(gated)
    assert "HF_TOKEN" in refusal_of(hub.download, "hf:o/m", tmp_path, print).hint
    assert repository.fetched == []
