"""Whether a gated job blames the layer that was edited, and none in an unchanged model."""

import argparse
import tempfile
import warnings
from pathlib import Path

from harness.models.edits import FORMATS, IMAGE, KINDS, edited, save
from harness.models.networks import QUICK
from harness.profiler import open_profiler

# The verdict is not under test. A pass also gives the layers the least time.
CONFIG = QUICK | {"batch_sizes": [1], "gate": {"max_slowdown_percent": 10_000}}
CONFIG["inputs"] = [{"shape": list(IMAGE.shape)}]  # A frozen file records no example.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    first = silent = 0
    with tempfile.TemporaryDirectory() as name, open_profiler(f"{name}/worker") as profiler:
        for seed in range(options.first_seed, options.first_seed + options.edits):
            kind, format = KINDS[seed % len(KINDS)], FORMATS[seed % len(FORMATS)]
            edit = edited(kind, seed)
            old, again, new = (
                save(format, module, Path(name, stem))
                for stem, module in (("old", edit.old), ("again", edit.old), ("new", edit.new))
            )
            changed, same = (
                profiler.run(path, CONFIG, baseline=old).report.comparison for path in (new, again)
            )
            top = max(changed.layers, key=lambda layer: abs(layer.change_ms), default=None)
            found = top and (top.path, top.status)
            is_first = found == (edit.path(format), edit.status)
            first += is_first
            silent += same.explained is not None and not same.layers
            print(
                f"{seed} {kind} {format}: {found}, {'right' if is_first else 'WRONG'}, of "
                f"{len(changed.layers)} listed; unchanged lists {len(same.layers)}",
                flush=True,
            )
    print(f"Of {options.edits}: the edited layer came first in {first} (target: 29 of 30)")
    print(f"Of {options.edits}: an unchanged model listed no layer in {silent} (target: 29 of 30)")


if __name__ == "__main__":
    main()
