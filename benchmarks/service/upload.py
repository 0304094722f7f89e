"""What a large upload costs the API in memory and in writes. Linux only.

python -m benchmarks.service.upload [--s3]
"""

import argparse
import hashlib
import os
import re
import sys
import tempfile
import time
import zipfile
from contextlib import ExitStack
from pathlib import Path

import psutil

from batchgauge.limits import MIB
from harness.api import script_archive
from harness.parts.managed import S3
from harness.service import Service


def write_model(path: Path, mib: int) -> None:
    path.write_bytes(script_archive())
    block = os.urandom(MIB)
    with (
        zipfile.ZipFile(path, "a") as archive,
        archive.open("model/data/1", "w", force_zip64=True) as weights,
    ):
        for _ in range(mib):
            weights.write(block)


def peak_memory_bytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", status)[0])


def downloaded_hash(service: Service, sha256: str) -> str:
    digest = hashlib.sha256()
    with service.http.stream("GET", f"/artifacts/{sha256}") as response:
        for chunk in response.iter_bytes(MIB):
            digest.update(chunk)
    return digest.hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024)
    parser.add_argument("--s3", action="store_true", help="Keep the files in a bucket.")
    options = parser.parse_args()
    most_mib = 100 if options.s3 else 50
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        storage = stack.enter_context(S3()).variables() if options.s3 else {}
        service = stack.enter_context(Service(Path(folder), **storage))
        service.http.timeout = 600
        model = Path(folder, "large.pt")
        write_model(model, options.mib)
        size = model.stat().st_size
        service.migrate()
        api = psutil.Process(service.start_api().process.pid)
        service.wait_until_ready(workers=0)

        memory, written = api.memory_info().rss, api.io_counters().write_chars
        began = time.perf_counter()
        with model.open("rb") as file:
            service.http.post("/jobs", files={"package": file}).raise_for_status()
        seconds = time.perf_counter() - began
        rise_mib = (peak_memory_bytes(api) - memory) / MIB
        writes = (api.io_counters().write_chars - written) / size
        if options.s3:
            with model.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            assert downloaded_hash(service, sha256) == sha256
            service.http.post("/jobs", json={"package": sha256}).raise_for_status()
            later_mib = (peak_memory_bytes(api) - memory) / MIB

    print(f"{size / MIB:,.0f} MiB accepted in {seconds:.1f} s, hashed, checked and stored")
    print(f"rise of the API's peak memory: {rise_mib:.1f} MiB (target: under {most_mib})")
    if options.s3:
        print(f"after its download, and a job that names it by hash: {later_mib:.1f} MiB")
        sys.exit(later_mib >= most_mib)
    print(f"times written: {writes:.3f} (target: 1)")
    sys.exit(rise_mib >= most_mib or not 0.99 < writes < 1.1)


if __name__ == "__main__":
    main()
