"""Compiles the stand-in against the torch of this Python. As a program, it prints the folder."""

import hashlib
import importlib.metadata
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

SOURCES = Path(__file__).parent
PACKAGES = Path(sysconfig.get_path("platlib"))
CUDA_HEADERS = PACKAGES / "nvidia/cu13/include"
RUNTIME = "libstandin_runtime.so"
CUDNN = "libcudnn.so.9"
NVML = "libnvidia-ml.so.1"
VALUES = "libstandin_values.so"
TOOLKIT = "toolkit"

_CALLERS = (
    "torch/lib/libc10_cuda.so",
    "torch/lib/libcaffe2_nvrtc.so",
    "torch/lib/libtorch_*.so",
    "onnxruntime/capi/libonnxruntime_providers_cuda.so",
)
_RUNTIME_CALL = re.compile(r"__cuda|cuda[A-Z]|cublas")
_NEEDS_NO_CARD = re.compile(r"cudaGetError|cublasGetStatus")
_CUDNN_NOT_SUPPORTED = 3000
_LAUNCHES = re.compile(r"cudaLaunch|cublas.*([gG]emm|gemv|[dD]ot)|cublasLtMatmul$")


def build() -> Path:
    """The libraries' folder, which is kept in the environment until a source or torch changes."""
    digest = hashlib.sha256(importlib.metadata.version("torch").encode())
    for source in sorted([*SOURCES.glob("*.[ch]"), *SOURCES.glob("*.cpp"), Path(__file__)]):
        digest.update(source.read_bytes())
    folder = Path(sys.prefix).resolve() / "standin" / digest.hexdigest()[:16]
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unfinished = Path(scratch, "libraries")
            unfinished.mkdir()
            _compile(unfinished)
            if not folder.exists():
                unfinished.rename(folder)
    return folder


def _compile(folder: Path) -> None:
    def library(name: str, *arguments: object, compiler: str = "gcc") -> None:
        shared = ["-shared", "-fPIC", "-Wall", "-L.", "-Wl,-rpath,$ORIGIN"]
        command = [compiler, *shared, "-isystem", CUDA_HEADERS, "-o", name, *arguments]
        subprocess.run(list(map(str, command)), cwd=folder, check=True)

    called = _undefined_symbols()
    runtime = {name for name in called if _RUNTIME_CALL.match(name)}
    runtime -= set(filter(_NEEDS_NO_CARD.match, runtime))
    # Triton compiles its launcher against the header, so any of its functions may be called.
    driver = {name for name in called if re.match("cu[A-Z]", name)}
    driver |= set(re.findall(r"\bcu[A-Z]\w+", (CUDA_HEADERS / "cuda.h").read_text()))
    (folder / "runtime_stubs.c").write_text(_stubs(runtime))
    (folder / "driver_stubs.c").write_text(_stubs(driver))
    cudnn = {name for name in called if re.match("cudnn[A-Z]", name)}
    (folder / "cudnn_stubs.c").write_text(_stubs(cudnn, _CUDNN_NOT_SUPPORTED))

    parts = ("context.c", "properties.c", "memory.c", "queue.c", "cublas.c")
    library("libstandin_card.so", SOURCES / "card.c")
    library(NVML, SOURCES / "nvml.c", "-lstandin_card")
    library(RUNTIME, *(SOURCES / part for part in parts), "runtime_stubs.c", "-lstandin_card")
    library("libcuda.so.1", SOURCES / "driver.c", "driver_stubs.c", "-Wl,-soname,libcuda.so.1")
    # What AOTInductor compiles and links against.
    (folder / TOOLKIT / "lib64").mkdir(parents=True)
    (folder / TOOLKIT / "include").symlink_to(CUDA_HEADERS)
    (folder / TOOLKIT / "lib64/libcuda.so").symlink_to("../../libcuda.so.1")
    # Its name and symbol versions are the real one's, so that nothing goes on to load that.
    as_cudnn = (f"-I{PACKAGES}/nvidia/cudnn/include", f"-Wl,-soname,{CUDNN},--default-symver")
    library(CUDNN, SOURCES / "cudnn.c", "cudnn_stubs.c", *as_cudnn)
    torch = PACKAGES / "torch"
    against_torch = ("-isystem", torch / "include", f"-L{torch}/lib", "-ltorch_cpu", "-lc10")
    library(VALUES, "-std=c++20", SOURCES / "values.cpp", *against_torch, compiler="g++")


def _undefined_symbols() -> set[str]:
    callers = [path for pattern in _CALLERS for path in PACKAGES.glob(pattern)]
    listing = subprocess.check_output(["nm", "--dynamic", "--undefined-only", *callers], text=True)
    return set(re.findall(r" U (\w+)", listing))


def _stubs(names: set[str], status: int = 0) -> str:
    """Functions that only answer. They are weak, so a C file's own definition wins."""
    lines = ["int standin_launch(void);"]
    for name in sorted(names):
        result = "standin_launch()" if _LAUNCHES.match(name) else status
        lines.append(f"__attribute__((weak)) int {name}(void) {{ return {result}; }}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(build())
