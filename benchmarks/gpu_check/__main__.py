"""The command line. Until the wheels are unpacked, only the standard library may be imported."""

import argparse
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import gpu_check
from benchmarks.gpu_check import steps, wheels


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=gpu_check.__doc__)
    add = parser.add_argument
    add("--device", default="cuda:0", help="cuda:N, GPU-uuid, MIG-uuid or cpu")
    add("--step", action="append", choices=steps.names(), help="only this step; repeatable")
    add("--sandbox", default="auto", choices=["auto", "required", "off"])
    add("--out", type=Path, default=Path("gpu-check.json"), help="default: %(default)s")
    add("--time-limit", type=float, default=540, metavar="SECONDS", help="default: %(default)s")
    add("--rehearse", action="store_true", help="no real card: small models, no timing is judged")
    add("--wheels", type=Path, metavar="DIR", help="use the wheels that --pack gathered")
    add("--pack", type=Path, metavar="DIR", help="download what a GPU host lacks, and stop")
    add("--also", action="append", default=[], metavar="PACKAGE", help="pack this too; repeatable")
    return parser.parse_args()


def main() -> int:
    started = time.monotonic()
    options = parse_options()
    if options.pack:
        packed = wheels.pack(options.pack, options.also)
        megabytes = sum(wheel.stat().st_size for wheel in packed) / 1e6
        print(f"Packed {len(packed)} wheels, {megabytes:.0f} MB. On the GPU host, run:")
        print(f"scripts/gpu-check --wheels {options.pack}")
        return 0
    # SIGTERM unwinds as Ctrl-C does, so that the service is stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as name:
        wheels.put_on_path(options.wheels, Path(name, "packages"))
        from benchmarks.gpu_check.run import run_check

        return 0 if run_check(options, Path(name), started) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (wheels.SetupError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
