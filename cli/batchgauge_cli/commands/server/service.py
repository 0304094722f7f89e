"""The server commands. They import lazily, as the base install lacks their libraries."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from batchgauge_store.settings import Settings
    from batchgauge_store.store import Store

Host = Annotated[str, typer.Option(help="The address to listen on. Beyond loopback needs a token.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]
Data = Annotated[
    Path | None,
    typer.Option(
        envvar="BATCHGAUGE_DATA_DIR", file_okay=False, help="The data folder (./batchgauge-data)."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Scope(StrEnum):
    read = "read"
    submit = "submit"
    worker = "worker"
    admin = "admin"


def register(app: typer.Typer) -> None:
    for command in (demo, serve, api, worker, migrate, backup, restore):
        app.command(rich_help_panel="Service")(command)
    token = typer.Typer(help="Make, list and revoke bearer tokens.", no_args_is_help=True)
    token.command("create")(create_token)
    token.command("list")(list_tokens)
    token.command("revoke")(revoke_token)
    app.add_typer(token, name="token", rich_help_panel="Service")


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the dashboard serving.")] = False,
) -> None:
    """Start a service of its own, profile example models and catch a regression."""
    with _explained("server"):
        from batchgauge_cli.commands.demo import run_demo

        run_demo(keep=keep)


def serve(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    data: Data = None,
    device: Annotated[
        list[str] | None,
        typer.Option(help="A device to serve; repeatable. Default: every GPU, or else the CPU."),
    ] = None,
) -> None:
    """Run the API, the dashboard and the workers."""
    with _explained("server"):
        from batchgauge_cli.commands.server.serve import serve_all

        serve_all(_settings(data), host, port, device or [])


def api(host: Host = "127.0.0.1", port: Port = 8000, data: Data = None) -> None:
    """Run the API and the dashboard."""
    with _explained("api"):
        from batchgauge_api.serve import run

        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        run(_settings(data), host, port)


def worker(
    device: Annotated[str, typer.Option(help="cpu, cuda:N, GPU-<uuid> or MIG-<uuid>.")],
    data: Data = None,
) -> None:
    """Run jobs on one device. SIGTERM lets the running job finish; a second one does not."""
    with _explained("worker"):
        from batchgauge_worker.main import run

        run(device, _settings(data))


def migrate(data: Data = None) -> None:
    """Create the database's tables, or bring them up to date."""
    with _explained("api"):
        from batchgauge_migrations import upgrade

        upgrade(_settings(data).database)
    typer.echo("The database is up to date.")


def backup(
    folder: Annotated[Path, typer.Argument(help="A folder that does not exist yet.")],
    data: Data = None,
) -> None:
    """Copy the database and the artifacts. The service may keep running."""
    with _explained("api"):
        from batchgauge_migrations.backups import back_up

        copied = back_up(_settings(data), folder)
    _warn_of_lost(copied.lost)
    typer.echo(f"Backed up {copied.jobs:,} jobs and {copied.files:,} files to {folder}.")


def restore(
    folder: Annotated[Path, typer.Argument(help="A folder that `backup` wrote.")], data: Data = None
) -> None:
    """Load a backup into an empty database, Postgres or SQLite."""
    with _explained("api"):
        from batchgauge_migrations.backups import restore

        copied = restore(_settings(data), folder)
    _warn_of_lost(copied.lost)
    typer.echo(f"Restored {copied.jobs:,} jobs and {copied.files:,} files.")


def create_token(
    owner: Annotated[str, typer.Option(help="Whose jobs these are: a person, a team or a CI.")],
    scope: Annotated[Scope, typer.Option(help="What the token may do.")] = Scope.submit,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Print a new token. From the first one on, every request needs one."""
    with open_store(data) as store:
        from batchgauge_store import tokens

        token, secret = tokens.create(store, owner, scope.value)
    if as_json:
        typer.echo(json.dumps(token.model_dump(mode="json") | {"token": secret}))
        return
    typer.echo(f"Token {token.id} for {owner} ({scope}). It is shown only now:", err=True)
    typer.echo(secret)


def list_tokens(as_json: AsJson = False, data: Data = None) -> None:
    """List the tokens, without their secrets."""
    from rich.console import Console
    from rich.table import Table

    with open_store(data) as store:
        from batchgauge_store import tokens

        found = tokens.list_tokens(store)
    if as_json:
        typer.echo(json.dumps({"tokens": [token.model_dump(mode="json") for token in found]}))
        return
    table = Table("ID", "Owner", "Scope", "Created", "Revoked", box=None)
    for token in found:
        times = (f"{t:%Y-%m-%d %H:%M}" if t else "" for t in (token.created_at, token.revoked_at))
        table.add_row(token.id, token.owner, token.scope, *times)
    Console(markup=False, emoji=False).print(table)


def revoke_token(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="As `token list` shows it.")],
    data: Data = None,
) -> None:
    """Revoke a token."""
    with open_store(data) as store:
        from batchgauge_store import tokens

        tokens.revoke(store, token_id)
    typer.echo(f"Token {token_id} is revoked.")


def _warn_of_lost(lost: dict[str, list[str]]) -> None:
    for sha256, jobs in lost.items():
        typer.echo(
            f"Warning: The backup lacks {sha256}, which was missing or damaged in the service's "
            f"storage. Uploading it again repairs it. It is used by: {', '.join(jobs)}.",
            err=True,
        )


def _settings(data: Path | None) -> "Settings":
    from batchgauge_store import logs
    from batchgauge_store.settings import Settings

    settings = Settings(data_dir=data) if data else Settings()
    logs.configure(settings)
    return settings


@contextmanager
def open_store(data: Path | None) -> Iterator["Store"]:
    with _explained("api"):
        from batchgauge_migrations import upgrade
        from batchgauge_store.store import Store

        settings = _settings(data)
        if settings.database_url is None:
            # A token in a database that no service uses would leave the real service open.
            if "data_dir" not in settings.model_fields_set and not settings.data_dir.is_dir():
                _fail(f"There is no data folder at {settings.data_dir}. Name it with --data.")
            upgrade(settings.database)
        with Store(settings) as store:
            yield store


@contextmanager
def _explained(extra: str) -> Iterator[None]:
    """Turns a configuration error into a message and exit code 2."""
    from pydantic import ValidationError

    from batchgauge.errors import BatchgaugeError

    try:
        yield
    except ModuleNotFoundError as error:
        _fail(f"This command needs {error.name}. Run: pip install 'batchgauge[{extra}]'")
    except ValidationError as error:
        if not error.title.endswith("Settings"):
            raise
        faults = (f"BATCHGAUGE_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        _fail("\n".join(faults))
    except (BatchgaugeError, OSError) as error:
        _fail(str(error))


def _fail(message: str) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(2)
