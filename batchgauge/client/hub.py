"""Download a model from Hugging Face: only the files that a worker reads."""

import re
from collections.abc import Callable
from pathlib import Path

from batchgauge.client.folders import choose_files, weights_of, zip_files
from batchgauge.errors import InputError
from batchgauge.packages.formats import transformers
from batchgauge.quoting import listed, quoted

PREFIX = "hf:"
_NAME = re.compile(r"hf:/*(?P<repo>[\w.-]+(/[\w.-]+)?)(/(?P<file>[^@]+))?(@(?P<revision>.+))?")


def download(name: str, scratch: Path, require_extra: Callable[[str], None]) -> Path:
    """A zip of `hf:ORG/NAME[/FILE.onnx][@REVISION]`. `require_extra` may refuse it beforehand."""
    if not (parts := _NAME.fullmatch(name.replace("\\", "/"))):
        raise InputError("not_found", f"{quoted(name)} names no model.", "Write hf:ORG/NAME.")
    try:
        import huggingface_hub as hub
        from huggingface_hub import errors
    except ImportError:
        message = f"Downloading {quoted(name)} needs huggingface_hub."
        raise InputError("missing_library", message, "Install batchgauge's `hub` extra.") from None
    repo, file, revision = parts["repo"], parts["file"], parts["revision"]

    def fetch(member: str) -> Path:
        """Returns the snapshot's folder."""
        path = Path(hub.hf_hub_download(repo, member, revision=revision))
        return path.parents[member.count("/")]

    try:
        names = hub.list_repo_files(repo, revision=revision)
        files = _files(names, file, f"{PREFIX}{repo}")
        graph = next((each for each in files if each.endswith(".onnx")), None)
        require_extra("onnx" if graph else "transformers")
        folder = fetch(files[0])
        files += weights_of(folder, graph) if graph else []
        for member in files[1:]:
            fetch(member)
    except errors.GatedRepoError:
        raise InputError(
            "gated_model",
            f"{quoted(repo)} is gated, and this machine has no access to it.",
            f"Accept its terms at https://huggingface.co/{repo}, then set HF_TOKEN or run "
            "`hf auth login`.",
        ) from None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise InputError(
            "not_found",
            f"Hugging Face has no {quoted(name)}, or it is private.",
            "Check its spelling. For a private model, set HF_TOKEN or run `hf auth login`.",
        ) from None
    except InputError:
        raise
    except Exception as error:  # Each version of the library raises another HTTP client's errors.
        raise InputError(
            "download_failed",
            f"{quoted(name)} could not be downloaded: {quoted(error, 300)}",
            "Check the name and the network, or submit a folder that holds the model.",
        ) from None
    return zip_files(folder, files, scratch / f"{repo.rpartition('/')[2]}.zip")


def _files(names: list[str], file: str | None, place: str) -> list[str]:
    if file is None:
        files = choose_files([name for name in names if not name.endswith(".pt")], place)
    else:
        is_there = file in names and file.endswith(".onnx")
        files = [file, *transformers.tokenizer_files(names)] if is_there else []
    if not files:
        wanted = f"ONNX file {quoted(file)}" if file else "safetensors model and no ONNX file"
        raise InputError(
            "not_a_model",
            f"{quoted(place)} has no {wanted}. It holds {listed(names)}.",
            "Name another, or build the model and call `client.submit(model, example=example)`.",
        )
    return files
