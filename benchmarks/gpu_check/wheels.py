"""Carry the service's dependencies to a host with no network, and import them from a folder."""

import importlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))

_PYTHON = "3.12"
# pip takes a platform literally, so every glibc up to 2.28, which torch needs, is named.
_PLATFORMS = [
    *(f"manylinux_2_{minor}_x86_64" for minor in range(28, 4, -1)),
    "manylinux2014_x86_64",
]
_ON_THE_HOST = {"torch", "numpy", "scipy"}
# pip evaluates markers for the Python that runs it and not for the host's, and may drop these.
_ALWAYS = ("typing-extensions", "click")


class SetupError(Exception):
    pass


def requirements(extra: str = "server") -> list[str]:
    """What pyproject.toml asks for, with the extras that name the project itself expanded."""
    project = PYPROJECT["project"]
    found = list(project["dependencies"])
    for requirement in project["optional-dependencies"][extra]:
        if own := re.fullmatch(rf"{project['name']}\[(.+)\]", requirement):
            found += [each for name in own[1].split(",") for each in requirements(name.strip())]
        else:
            found.append(requirement)
    return list(dict.fromkeys(found))


def pack(folder: Path, also: Sequence[str]) -> list[Path]:
    """Replaces the wheels of an earlier pack, since two versions of a package would be mixed."""
    left_out = _ON_THE_HOST - set(map(_name, also))
    wanted = [each for each in (*requirements(), *_ALWAYS, *also) if _name(each) not in left_out]
    with tempfile.TemporaryDirectory() as downloads:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", downloads]
        command += ["--only-binary=:all:", "--implementation=cp", f"--python-version={_PYTHON}"]
        command += [f"--platform={platform}" for platform in _PLATFORMS]
        if subprocess.run([*command, *wanted], check=False).returncode:
            raise SetupError("pip could not download the wheels. Its output above says why.")
        folder.mkdir(parents=True, exist_ok=True)
        packed = []
        for wheel in sorted(Path(downloads).glob("*.whl")):
            package = wheel.name.partition("-")[0]
            if _name(package) not in left_out:
                for earlier in folder.glob(f"{package}-*.whl"):
                    earlier.unlink()
                packed.append(Path(shutil.move(wheel, folder)))
    return packed


def put_on_path(wheels: Path | None, packages: Path) -> None:
    """Has this process and its children import the checkout and the wheels before all else."""
    project = PYPROJECT["project"]
    # The service reads its own version from its metadata, which a checkout lacks.
    metadata = packages / f"{project['name']}-{project['version']}.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text(
        f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n"
    )
    if wheels:
        _unpack(wheels, packages)
    sources = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    first = [*(str((ROOT / source).parent) for source in sources), str(packages)]
    sys.path[:0] = first
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*first, os.getenv("PYTHONPATH")]))
    importlib.invalidate_caches()

    present = {_name(found.name or "") for found in importlib.metadata.distributions()}
    if missing := sorted(set(map(_name, requirements())) - present):
        also = "".join(f" --also {name}" for name in missing if name in _ON_THE_HOST - {"torch"})
        cure = (
            f"On a machine with a network, run `scripts/gpu-check --pack DIR{also}`. "
            "Copy DIR here, and give `--wheels DIR`."
        )
        if "torch" in missing:
            cure = "Set PYTHON to an interpreter that has torch."
        raise SetupError(f"{sys.executable} lacks {', '.join(missing)}. {cure}")


def _unpack(folder: Path, packages: Path) -> None:
    wheels = sorted(folder.glob("*.whl"))
    if not wheels:
        raise SetupError(f"{folder} holds no wheels. Fill it with `scripts/gpu-check --pack DIR`.")
    if (running := "{}.{}".format(*sys.version_info)) != _PYTHON:
        raise SetupError(
            f"The wheels are for Python {_PYTHON}, and this is {running}. "
            f"Set PYTHON to a Python {_PYTHON} that has torch."
        )
    for wheel in wheels:
        try:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(packages)
        except zipfile.BadZipFile as error:
            raise SetupError(f"{wheel} is damaged ({error}). Copy it again.") from None


def _name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()
