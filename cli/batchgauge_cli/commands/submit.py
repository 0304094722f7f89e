"""The flags of `batchgauge submit`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from batchgauge_cli.commands.options import AsJson, Token, Url


def _option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


def _switch(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def submit(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL",
            help="TorchScript, .pt2, .onnx, .nav, .mar, a zip, a folder or hf:ORG/NAME.",
        ),
    ],
    config: Annotated[
        Path | None, _option("FILE", "JSON or YAML. Flags beat it.", "--config", "-c")
    ] = None,
    name: Annotated[str | None, _option("TEXT", "Groups history. Default: the file's.")] = None,
    branch: Annotated[str | None, _option("TEXT", "Default: the CI's.")] = None,
    commit: Annotated[str | None, _option("TEXT", "Default: the CI's.")] = None,
    label: Annotated[list[str] | None, _option("KEY=VALUE", "Repeatable.")] = None,
    inputs: Annotated[
        list[str] | None,
        _option(
            "SPEC", "[NAME=]SHAPE[:DTYPE[:LOW..HIGH]], as x=1x3x224x224. Repeatable.", "--input"
        ),
    ] = None,
    dim: Annotated[list[str] | None, _option("NAME=SIZES", "As seq=32,128. Repeatable.")] = None,
    sample: Annotated[
        list[Path] | None, _option("FILE", "Real inputs: .npz, .safetensors or text. Repeatable.")
    ] = None,
    dataset: Annotated[
        list[Path] | None, _option("FILE", "Real rows that judge outputs, untimed. Repeatable.")
    ] = None,
    method: Annotated[str | None, _option("NAME", "Default: forward.")] = None,
    batch_sizes: Annotated[str | None, _option("SIZES", "As 1,8,32.")] = None,
    max_batch_size: Annotated[str | None, _option("SIZE", "Double from 1 up to this.")] = None,
    device: Annotated[str | None, _option("cpu|cuda", "Default: the service's.")] = None,
    gpu: Annotated[str | None, _option("TEXT", "Only a device whose name has this.")] = None,
    runner: Annotated[list[str] | None, _option("NAME", "As OnnxCUDA. Repeatable.")] = None,
    dtype: Annotated[str | None, _option("TYPE", "float32, float16 or bfloat16.")] = None,
    timeout: Annotated[str | None, _option("SECONDS", "The job's limit. Default: 1800.")] = None,
    priority: Annotated[str | None, _option("N", "-10 to 10, higher first.")] = None,
    try_fixes: Annotated[bool, _switch("--try-fixes", "Search for a faster model.")] = False,
    baseline: Annotated[Path | None, _option("FILE", "Compare with this model.")] = None,
    baseline_branch: Annotated[
        str | None, _option("BRANCH", "Compare with this name's last job on the branch.")
    ] = None,
    baseline_job: Annotated[str | None, _option("ID", "Compare with this job's model.")] = None,
    baseline_commit: Annotated[
        str | None, _option("COMMIT", "Compare with this name's job of the commit.")
    ] = None,
    baseline_owner: Annotated[str | None, _option("OWNER", "Only this owner's jobs.")] = None,
    baseline_passing: Annotated[
        bool, _switch("--baseline-passing", "Skip failed gates, until they are accepted.")
    ] = False,
    allow_missing_baseline: Annotated[
        bool, _switch("--allow-missing-baseline", "Accept a branch that has no job yet.")
    ] = False,
    max_slowdown: Annotated[str | None, _option("PERCENT", "Default: 5.")] = None,
    max_p99: Annotated[str | None, _option("MS", "A budget for p99 latency.")] = None,
    min_throughput: Annotated[str | None, _option("RATE", "In samples a second.")] = None,
    max_memory: Annotated[str | None, _option("MIB", "A budget for peak memory.")] = None,
    max_output_error: Annotated[str | None, _option("ERROR", "Against the baseline.")] = None,
    min_quality: Annotated[str | None, _option("SCORE", "On the dataset's rows, as 0.99.")] = None,
    others: Annotated[
        list[str] | None,
        _option("KEY=VALUE", "Any other key, as gate.max_time_s=60. Repeatable.", "--set"),
    ] = None,
    markdown: Annotated[Path | None, _option("FILE", "Write a pull request's report.")] = None,
    junit: Annotated[Path | None, _option("FILE", "Write the checks as JUnit XML.")] = None,
    bencher: Annotated[Path | None, _option("FILE", "Write Bencher Metric Format.")] = None,
    comment: Annotated[
        bool, _switch("--comment", "Keep the report in a comment on the pull or merge request.")
    ] = False,
    comment_on_failure: Annotated[
        bool, _switch("--comment-on-failure", "The same, but start one only when the gate fails.")
    ] = False,
    no_wait: Annotated[bool, _switch("--no-wait", "Print the job's id and leave.")] = False,
    idempotency_key: Annotated[
        str | None, _option("KEY", "The same key and request give the same job again.")
    ] = None,
    retry_for: Annotated[
        float | None, _option("SECONDS", "How long an outage may last. Default: 180.")
    ] = None,
    as_json: AsJson = False,
    best_fix_to: Annotated[Path | None, typer.Option(hidden=True)] = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Profile a model, or gate it against a baseline.

    Exits 0 for a pass or no gate, 1 for a failed gate, 2 for bad input or a failed or cancelled
    job, 3 for an inconclusive gate, and 4 for an unreachable service. Ctrl-C cancels the job.
    """
    from batchgauge.client.client import load_settings
    from batchgauge_cli.commands import flags
    from batchgauge_cli.commands.ci import ci_labels
    from batchgauge_cli.commands.submit_run import SubmitRun

    given = {
        "name": name,
        "labels.branch": branch,
        "labels.commit": commit,
        "inputs": [flags.input_spec(text) for text in inputs or ()],
        "method": method,
        "batch_sizes": batch_sizes,
        "max_batch_size": max_batch_size,
        "target_device": device,
        "gpu": gpu,
        "runners": runner,
        "dtype": dtype,
        "timeout_s": timeout,
        "priority": priority,
        "try_fixes": try_fixes,
        "baseline.branch": baseline_branch,
        "baseline.job": baseline_job,
        "baseline.commit": baseline_commit,
        "baseline.owner": baseline_owner,
        "baseline.passing": baseline_passing,
        "gate.allow_missing_baseline": allow_missing_baseline,
        "gate.max_slowdown_percent": max_slowdown,
        "gate.max_p99_latency_ms": max_p99,
        "gate.min_throughput": min_throughput,
        "gate.max_peak_memory_mib": max_memory,
        "gate.max_output_error": max_output_error,
        "quality.min": min_quality,
    }
    settings = load_settings(config)
    if baseline:
        settings.pop("baseline", None)
    labels = settings.get("labels") or {}
    if isinstance(labels, dict):
        settings["labels"] = ci_labels(os.environ) | labels
    # An empty value is passed on and refused: an unset variable must not switch a gate off.
    settings = flags.overlay(
        settings,
        flags.settings(others or ())
        | flags.pairs("--label", label or (), "labels.")
        | flags.pairs("--dim", dim or (), "dims.")
        | {key: value for key, value in given.items() if value or value == ""},
    )
    reports = {"markdown": markdown, "junit": junit, "bencher": bencher}
    if no_wait and (any(reports.values()) or comment or comment_on_failure):
        raise typer.BadParameter("reports are written when the job ends.", param_hint="--no-wait")
    submission = SubmitRun(
        model,
        settings,
        sample or [],
        baseline,
        idempotency_key,
        dataset or [],
        "failure" if comment_on_failure else "always" if comment else None,
    )
    raise typer.Exit(submission.run(url, token, retry_for, reports, no_wait, as_json, best_fix_to))
