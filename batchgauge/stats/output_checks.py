"""The gate's checks of output error and quality."""

from collections.abc import Iterator, Sequence

from batchgauge.comparison import Check, ComparedPoint, Quality, RowCheck
from batchgauge.config.schema import Config
from batchgauge.report import Facts, Point

NOTHING_COMPARED = "Nothing was compared: the outputs are empty, or hold no finite number."
NO_ROWS = "There are no real rows. Send a `dataset`: an .npz or .safetensors file of inputs."
_NO_BASELINE = "There is no baseline to compare the outputs with."


def error_checks(config: Config, facts: Facts, points: Sequence[Point]) -> Iterator[Check]:
    if (limit := config.gate.max_output_error) is None:
        return
    if facts.comparison is not None:
        yield from (_point_error(compared, limit) for compared in facts.comparison.points)
    elif config.baseline is None:
        # With no baseline, a converted model still has the uploaded one to be held against.
        as_uploaded = {(run.model, run.runner) for run in facts.runners if run.as_uploaded}
        converted = [point for point in points if (point.model, point.runner) not in as_uploaded]
        yield from (_point_error(point, limit) for point in converted)
        if not converted:
            yield _error("every point", None, limit, _NO_BASELINE)
    yield from (_rows_error(rows, limit) for rows in facts.row_checks)


def quality_checks(config: Config, facts: Facts) -> Iterator[Check]:
    if (least := config.gated_quality(has_baseline=facts.comparison is not None)) is None:
        return
    for rows in facts.row_checks:
        quality, subject = rows.quality, f"{rows.model} on {rows.runner}"
        check = Check(
            check="quality", subject=subject, verdict="inconclusive", limit=least, message=""
        )
        if rows.output_mismatch:
            check.verdict, check.message = "fail", rows.output_mismatch
        elif quality is None:
            check.message = f"Quality is not known. {rows.reason}"
        else:
            check.value, check.low, check.high = quality.score, quality.low, quality.high
            check.verdict, check.message = quality.verdict(least), describe_quality(quality, least)
            _doubt_if_partial(check, rows)
        yield check
    # A branch that has no baseline yet has a check of its own.
    if not facts.row_checks and (facts.comparison is not None or config.baseline is None):
        why = NO_ROWS if facts.comparison else "It needs a baseline and a `dataset`."
        yield Check(
            check="quality",
            subject="every runner",
            verdict="inconclusive",
            limit=least,
            message=f"Quality is not known. {why}",
        )


def describe_quality(quality: Quality, least: float) -> str:
    if quality.score is None:
        return f"Quality is not known. {quality.reason}"
    bound = "" if quality.low is None else f", and at least {quality.low:.4f} with 95% confidence"
    parts = [
        f"Quality ({quality.metric}) is {quality.score:.4f} over {quality.rows:,} rows{bound}; "
        f"it must be at least {least:g}."
    ]
    if quality.verdict(least) == "inconclusive":
        parts.append(
            f"That is too few rows to tell: at this score it takes {quality.rows_needed:,}."
            if quality.rows_needed
            else "No number of rows can prove a score this close to the limit: lower `quality.min`."
        )
    return " ".join([*parts, *filter(None, [quality.reason])])


def _point_error(point: Point | ComparedPoint, limit: float) -> Check:
    why = point.reason
    if isinstance(point, ComparedPoint) and point.pairs:
        why = NOTHING_COMPARED
    elif isinstance(point, Point) and point.measured:
        why = f"{NOTHING_COMPARED} Or see the warning `outputs_unchecked`."
    check = _error(point.place, point.output_error, limit, why)
    if point.output_mismatch:
        check.verdict, check.message = "fail", point.output_mismatch
    return check


def _rows_error(rows: RowCheck, limit: float) -> Check:
    subject = f"{rows.model} on {rows.runner}, {rows.rows:,} rows"
    check = _error(subject, rows.output_error, limit, rows.reason or NOTHING_COMPARED)
    if rows.output_mismatch:
        check.verdict, check.message = "fail", rows.output_mismatch
    elif rows.output_error is not None:
        worst = f", and row {rows.worst_row:,} is the worst" if rows.output_error else ""
        check.message += f" {rows.rows:,} rows were checked{worst}."
        _doubt_if_partial(check, rows)
    return check


def _doubt_if_partial(check: Check, rows: RowCheck) -> None:
    if rows.reason:
        check.message += f" {rows.reason}"
        if check.verdict == "pass":
            check.verdict = "inconclusive"


def _error(subject: str, error: float | None, limit: float, why_unknown: str | None) -> Check:
    check = Check(
        check="output_error",
        subject=subject,
        verdict="inconclusive",
        value=error,
        limit=limit,
        message=f"Output error is not known. {why_unknown or ''}".strip(),
    )
    if error is not None:
        check.verdict = "pass" if error <= limit else "fail"
        check.message = f"Output error is {error:.4g}; the budget is at most {limit:g}."
    return check
