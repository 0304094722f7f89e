"""Builds the stand-in NVML library. `nvml_standin.c` describes its cards."""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pynvml
import pytest

FULL = "GPU-aaaaaaaa-0000-0000-0000-000000000000"
BARE = "GPU-bbbbbbbb-0000-0000-0000-000000000000"
LARGE_INSTANCE = "MIG-dddddddd-0000-0000-0000-000000000000"
SMALL_INSTANCE = "MIG-eeeeeeee-0000-0000-0000-000000000000"


def build_nvml(folder: Path) -> Path:
    """Another process finds the library through `LD_LIBRARY_PATH=folder`."""
    compiler = shutil.which("cc")
    if compiler is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "Install a C compiler to build the stand-in NVML library."
        )
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / "libnvidia-ml.so.1"
    source = Path(__file__).with_name("nvml_standin.c")
    subprocess.run([compiler, "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@contextmanager
def loaded_nvml(library: Path) -> Iterator[None]:
    """Has this process's pynvml use the library, and forget it afterwards."""
    with (
        mock.patch.object(pynvml, "nvmlLib", ctypes.CDLL(str(library))),
        mock.patch.dict(pynvml._nvmlGetFunctionPointer_cache, clear=True),
    ):
        yield
