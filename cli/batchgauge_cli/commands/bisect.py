"""The flags of `batchgauge bisect`."""

from typing import Annotated

import typer

from batchgauge_cli.commands.options import AsJson, Token, Url


def bisect(
    name: Annotated[str, typer.Option(metavar="TEXT", help="The model's name in the history.")],
    good: Annotated[str, typer.Option(metavar="COMMIT", help="Still fast. Or its prefix.")],
    bad: Annotated[str, typer.Option(metavar="COMMIT", help="Slow, and later.")],
    branch: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Default: the one that has both commits.")
    ] = None,
    min_slowdown: Annotated[
        float, typer.Option(metavar="PERCENT", min=0, help="Less than this is no slowdown.")
    ] = 1,
    max_time_s: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=1, help="For each gate. Default: its job's."),
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Find the commit that made a model slower, by gating its stored models against each other.

    Exits 0 with the commit, 1 if the bad commit is not slower, 2 for bad input or a failed job, 3
    if the answer is not sure, and 4 for an unreachable service.
    """
    from batchgauge_cli.history.bisection import run_bisection

    raise typer.Exit(
        run_bisection(url, token, name, (good, bad), branch, min_slowdown, max_time_s, as_json)
    )
