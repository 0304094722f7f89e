"""Search each model with no advice, and check the winner beside its peers. Finished parts are kept.

It needs transformers, scikit-learn and pillow, and Olive in an environment of its own:
pip install olive-ai==0.13.0 onnxruntime requests opentelemetry-sdk==1.39.1 pydantic==2.12.5
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from batchgauge.report import Report
from benchmarks.optimize import peers
from benchmarks.optimize.cases import CASES, prepare
from harness.profiler import open_profiler


def search(name: str, folder: Path) -> Report:
    saved, case = folder / "report.json", CASES[name]
    if not saved.exists():
        config = {"try_fixes": True, "batch_sizes": case.batch_sizes, "threads": 1, "repeat": 5}
        config["quality"] = {"metric": case.metric}
        with tempfile.TemporaryDirectory() as work, open_profiler(f"{work}/worker") as profiler:
            outcome = profiler.run(folder / "model.pt", config, dataset=[folder / "rows.npz"])
            for fix in outcome.report.fixes:
                if fix.best:
                    shutil.copy(outcome.outputs / fix.file, folder)
        (folder / "job.log").write_text(outcome.log)
        saved.write_text(outcome.report.model_dump_json())
    return Report.model_validate_json(saved.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", choices=CASES, action="append")
    parser.add_argument("--olive-python", type=Path, help="Without it, Olive is left out.")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/out/optimize"))
    options = parser.parse_args()
    for name in options.model or CASES:
        case, folder = CASES[name], options.out.resolve() / name
        if not (folder / "model.pt").exists():
            prepare(name, folder)
        report = search(name, folder)
        print(f"{name}: the search took {report.stages['fixes']:.0f} s (target: under 300)")
        for fix in report.fixes:
            if fix.speedup:
                score = fix.quality and fix.quality.score
                outcome = "best" if fix.best else fix.reason
                print(f"  {fix.name}: {fix.speedup:.2f}, quality {score}, {outcome}")
        best = next(fix for fix in report.fixes if fix.best)
        files = {"batchgauge": folder / str(best.file)}
        is_text = name != "resnet50"
        files |= peers.by_hand(folder, is_text)
        if options.olive_python:
            files |= peers.by_olive(folder, is_text, options.olive_python)
        print(
            "On other rows and sizes (target: ours is the fastest that reaches 0.99):", flush=True
        )
        arguments = [
            folder / "model.pt",
            folder / "other.npz",
            case.metric,
            json.dumps(case.other_batch_sizes),
        ]
        named = [f"{label}={path}" for label, path in files.items()]
        subprocess.run(
            [sys.executable, "-I", Path(__file__).with_name("verify.py"), *arguments, *named],
            check=True,
        )


if __name__ == "__main__":
    main()
