"""The options that client commands share."""

from typing import Annotated

import typer

JobId = Annotated[str, typer.Argument(metavar="ID", help="As `submit` or `jobs` shows it.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Url = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="Default: BATCHGAUGE_URL, else 127.0.0.1:8000."),
]
Token = Annotated[
    str | None,
    typer.Option("--token", metavar="TOKEN", help="Default: BATCHGAUGE_TOKEN, which is safer."),
]
