"""`batchgauge doctor`."""

import json
from dataclasses import asdict

import typer

from batchgauge_cli.commands.options import AsJson, Token, Url
from batchgauge_cli.commands.server.service import Data
from batchgauge_cli.exit_codes import ExitCode

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": "bright_black"}


def doctor(
    url: Url = None, token: Token = None, data: Data = None, as_json: AsJson = False
) -> None:
    """Check a deployment from here, and say how to mend what fails."""
    from batchgauge.text import printable
    from batchgauge_cli.doctor.examination import examine

    findings = []
    for finding in examine(url, token, data):
        findings.append(finding)
        if not as_json:
            outcome = typer.style(f"{finding.outcome:<4}", fg=_COLOURS[finding.outcome])
            lines = printable("\n".join(filter(None, [finding.message, finding.cure])))
            typer.echo(f"{outcome}  {finding.check:<8}  " + lines.replace("\n", "\n" + " " * 16))
    if as_json:
        typer.echo(json.dumps({"checks": [asdict(finding) for finding in findings]}))
    if any(finding.outcome == "fail" for finding in findings):
        raise typer.Exit(ExitCode.FAILED)
