"""What a large upload costs the API in memory and in writes. Linux only.

python -m benchmarks.upload
"""

import argparse
import os
import re
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import psutil

from batchgauge.limits import MIB
from harness.api import script_archive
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Service(Path(folder)) as service:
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

    print(f"{size / MIB:,.0f} MiB accepted in {seconds:.1f} s, hashed, checked and synced")
    print(f"rise of the API's peak memory: {rise_mib:.1f} MiB (target: under 50)")
    print(f"times written: {writes:.3f} (target: 1)")
    sys.exit(rise_mib >= 50 or not 0.99 < writes < 1.1)


if __name__ == "__main__":
    main()
