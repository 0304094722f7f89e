"""`batchgauge optimize`: `submit` with the search for fixes, and a download of the winner."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from batchgauge_cli.commands.plan import borrow_flags_of_submit
from batchgauge_cli.commands.submit import submit


def optimize(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="Any model that `submit` takes.")],
    to: Annotated[
        Path, typer.Option(metavar="FOLDER", help="For the model, and a script that calls it.")
    ] = Path("optimized"),
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="top1, cosine, spearman or accuracy.")
    ] = None,
    max_time: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="For the search. Default: 240.")
    ] = None,
    **shared: Any,
) -> None:
    """Find the fastest version of a model that keeps its quality, and download it.

    Send real rows with --dataset, or nothing that computes with fewer bits can be recommended.
    Exits 0 with a faster model, 3 if none was proven, 2 for bad input or a failed job, and 4 for
    an unreachable service.
    """
    keys = {"quality.metric": metric, "fixes.max_time_s": max_time}
    others = [f"{key}={json.dumps(text)}" for key, text in keys.items() if text is not None]
    others += shared.pop("others") or ()
    submit(model, others=others, try_fixes=True, best_fix_to=to, **shared)


borrow_flags_of_submit(optimize, without=("try_fixes", "no_wait", "max_p99", "comment"))
