"""The client commands that look at jobs and workers."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import batchgauge
from batchgauge_cli.commands.options import AsJson, JobId, Token, Url

if TYPE_CHECKING:
    from batchgauge.client import Client

# Short, since these commands are interactive.
_RETRY_S = 3

Filter = Annotated[str | None, typer.Option(metavar="TEXT", help="Only jobs with this one.")]


class ResultsFormat(StrEnum):
    table = "table"
    json = "json"
    yaml = "yaml"
    csv = "csv"


class ReportChoice(StrEnum):
    markdown = "markdown"
    junit = "junit"
    bencher = "bencher"


def jobs(
    status: Filter = None,
    name: Filter = None,
    branch: Filter = None,
    commit: Annotated[str | None, typer.Option(metavar="TEXT", help="Or its prefix.")] = None,
    owner: Filter = None,
    verdict: Filter = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Repeatable.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
    page_token: Annotated[str | None, typer.Option(help="Go on from an earlier page.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """List jobs, newest first."""
    from batchgauge_cli.commands.flags import pairs
    from batchgauge_cli.output.listings import print_jobs

    with _client(url, token) as client:
        page = client.jobs(
            status=status,
            name=name,
            branch=branch,
            commit=commit,
            owner=owner,
            limit=limit,
            page_token=page_token,
            verdict=verdict,
            labels=pairs("--label", label or ()),
        )
    if as_json:
        _print_json(page.model_dump(mode="json"))
    else:
        print_jobs(page)


def show(
    job_id: JobId,
    everything: Annotated[bool, typer.Option("--all", help="Cut no list short.")] = False,
    format: Annotated[ReportChoice | None, typer.Option(help="Print this report instead.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Show a job's verdict, results, layers, findings and fixes."""
    from batchgauge_cli.output.job_view import print_job, print_job_json

    with _client(url, token) as client:
        job = client.job(job_id)
        if as_json:
            print_job_json(job)
        elif format:
            _print_document(job.report_text(format.value))
        else:
            print_job(job, everything=everything)


def results(
    job_id: JobId,
    format: Annotated[ResultsFormat, typer.Option(help="How to print them.")] = ResultsFormat.table,
    partial: Annotated[
        bool, typer.Option("--partial", help="What was measured so far, or before a failure.")
    ] = False,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Print a job's ProfilingResults, waiting for it to end."""
    from batchgauge_cli.output.listings import print_results
    from batchgauge_cli.output.progress import follow

    with _client(url, token) as client:
        job = client.job(job_id)
        if not partial:
            follow(job)
        if as_json or format is ResultsFormat.json:
            _print_json(json.loads(job.results_text(partial=partial)))
        elif format is ResultsFormat.table:
            print_results(job.results(partial=partial))
        else:
            _print_document(job.results_text("csv" if format == "csv" else "yaml", partial=partial))


def logs(job_id: JobId, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Print a job's log."""
    from batchgauge.text import printable

    with _client(url, token) as client:
        log = client.job(job_id).logs()
    if as_json:
        _print_json({"id": job_id, "log": log})
    else:
        sys.stdout.write(printable(log))


def download(
    job_id: JobId,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Default: every file.")
    ] = None,
    to: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to save them.")] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Save a job's trace, raw timings and converted or tuned models."""
    from batchgauge.quoting import listed
    from batchgauge_cli.output.terminal import note

    with _client(url, token) as client:
        job = client.job(job_id)
        wanted = names or [file.name for file in job.report().files]
        if not force and (present := [to / name for name in wanted if (to / name).exists()]):
            message = f"There already is {listed(present)}."
            raise batchgauge.InputError("file_exists", message, "Use --to FOLDER, or --force.")
        paths = []
        for name in wanted:
            try:
                paths.append(str(job.download(name, to)))
            except batchgauge.ServiceError as error:
                if names or error.status != 403:
                    raise
                note(f"{name} was left out. {error}")
    if as_json:
        _print_json({"files": paths})
    elif paths:
        print(*paths, sep="\n")
    else:
        note(f"Job {job.id} has no files.")


def cancel(job_id: JobId, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Stop a job. What it has measured is kept."""
    with _client(url, token) as client:
        job = client.job(job_id).cancel()
    if as_json:
        _print_json(job.state.model_dump(mode="json"))
    elif job.status in ("succeeded", "failed"):
        print(f"Job {job.id} had already {job.status}.")
    else:
        print(f"Cancelled job {job.id}.")


def accept(job_id: JobId, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Accept a job's change: it may be a passing baseline, and the drift restarts from it."""
    with _client(url, token) as client:
        job = client.job(job_id).accept()
    if as_json:
        _print_json(job.state.model_dump(mode="json"))
    else:
        print(f"Accepted job {job.id}.")


def workers(as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """List the workers, their devices and what they are running."""
    from batchgauge_cli.output.listings import print_workers

    with _client(url, token) as client:
        found = client.workers()
    if as_json:
        _print_json({"workers": [worker.model_dump(mode="json") for worker in found]})
    else:
        print_workers(found)


def _client(url: str | None, token: str | None) -> "Client":
    return batchgauge.Client(url, token, retry_s=_RETRY_S)


def _print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def _print_document(document: str) -> None:
    """Writes UTF-8 in any locale, since the output is usually redirected to a file."""
    typer.echo(document.encode(), nl=not document.endswith("\n"))


COMMANDS = (jobs, show, results, logs, download, cancel, accept, workers)
