"""`batchgauge plan`: `submit`, with the serving keys as flags in place of the gate's."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from batchgauge_cli.commands.submit import submit

_GATE_FLAGS = ("baseline", "allow_missing", "max_slowdown", "min_throughput", "max_memory", "junit")
_ABOUT_THE_SWEEP = {"repeat", "window_size", "min_trials", "max_trials", "gate", "baseline"}
_BRIEF_SWEEP = "repeat=5"
"""The serving step times the model itself, and the sweep only chooses among runners."""


def plan(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="Any model that `submit` takes.")],
    max_p99: Annotated[
        str | None, typer.Option(metavar="MS", help="The limit on p99 latency. Required.")
    ] = None,
    rate: Annotated[
        str | None, typer.Option("--rate", metavar="RATE", help="Requests a second, for replicas.")
    ] = None,
    price_per_hour: Annotated[
        str | None, typer.Option(metavar="PRICE", help="Of one replica, for the cost.")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="NUMBERS", help="Each sample's share, as 70,25,5.")
    ] = None,
    **shared: Any,
) -> None:
    """Find how many requests a second a model can serve, and with which settings.

    Exits 0 with an answer, even that the limit can't be met, 2 for bad input or no answer, and 4
    for an unreachable service.
    """
    from batchgauge.client.client import load_settings

    others = list(shared.pop("others") or ())
    given = {*load_settings(shared["config"]), *(t.split("=")[0].split(".")[0] for t in others)}
    if max_p99 is None and "serving" not in given:
        raise typer.BadParameter("give the limit in ms, as --max-p99 50.", param_hint="--max-p99")
    keys = {
        "max_p99_latency_ms": max_p99,
        "request_rate": rate,
        "price_per_hour": price_per_hour,
        "weights": weights,
    }
    others += [f"serving.{k}={json.dumps(text)}" for k, text in keys.items() if text is not None]
    if not given & _ABOUT_THE_SWEEP:
        others.append(_BRIEF_SWEEP)
    submit(model, others=others, **shared)


def borrow_flags_of_submit(command: Callable[..., None], without: tuple[str, ...] = ()) -> None:
    """Replace a command's `**shared` by the flags of `submit` that are not the gate's."""
    own = dict(inspect.signature(command).parameters)
    del own["shared"]
    borrowed = [
        parameter
        for name, parameter in inspect.signature(submit).parameters.items()
        if name not in own and not name.startswith((*_GATE_FLAGS, *without, "best_fix_to"))
    ]
    command.__signature__ = inspect.Signature([*own.values(), *borrowed])  # type: ignore[attr-defined]


borrow_flags_of_submit(plan)
