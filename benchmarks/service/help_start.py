"""How long `batchgauge --help` takes, from the start of its process to its end.

python -m benchmarks.service.help_start
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

TARGET_S = 0.3


def timed(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=30)
    pairs = parser.parse_args().pairs

    ours = [str(Path(sys.executable).with_name("batchgauge")), "--help"]
    bare = [sys.executable, "-c", "pass"]
    timed(ours)  # The first run may have to write bytecode.
    times = [(timed(ours), timed(bare)) for _ in range(pairs)]
    help_s, bare_s = map(statistics.median, zip(*times, strict=True))
    met = help_s < TARGET_S
    print(f"batchgauge --help  {help_s:.3f} s (under {TARGET_S} s): {'met' if met else 'MISSED'}")
    print(f"python -c pass     {bare_s:.3f} s  (medians of {pairs} interleaved pairs)")
    sys.exit(not met)


if __name__ == "__main__":
    main()
