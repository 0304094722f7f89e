"""The `batchgauge` command. Commands import their work late, so that `--help` starts at once."""

import io
import sys
from typing import Annotated

import typer

from batchgauge.errors import BatchgaugeError
from batchgauge_cli.commands import queries
from batchgauge_cli.commands.bisect import bisect
from batchgauge_cli.commands.doctor import doctor
from batchgauge_cli.commands.optimize import optimize
from batchgauge_cli.commands.plan import plan
from batchgauge_cli.commands.server import service, webhooks
from batchgauge_cli.commands.submit import submit
from batchgauge_cli.exit_codes import ExitCode

# Help and errors without Rich, whose import alone would double the start.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"batchgauge {version('batchgauge')}")
        raise typer.Exit


@app.callback()
def batchgauge(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """How fast is this PyTorch model, did it get slower, and what would make it faster?

    `batchgauge demo` shows it all. The client commands talk to BATCHGAUGE_URL.
    """


for command in (submit, optimize, plan, bisect, *queries.COMMANDS):
    app.command()(command)
service.register(app)
app.command(rich_help_panel="Service")(doctor)
app.add_typer(webhooks.app, name="webhook", rich_help_panel="Service")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A CI log or a Windows pipe may have no µ.
            stream.reconfigure(errors="replace")
    try:
        app()
    except (BatchgaugeError, OSError) as error:
        from batchgauge_cli.output.terminal import print_error

        print_error(error)
        sys.exit(ExitCode.of_error(error))
    except Exception:
        # Python's own exit code for a crash is 1, which a CI would read as a failed gate.
        sys.excepthook(*sys.exc_info())
        sys.exit(ExitCode.FAILED)
