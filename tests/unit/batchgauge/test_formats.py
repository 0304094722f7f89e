import csv
import io
import json
import re
from xml.etree import ElementTree

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from batchgauge.comparison import Check, Gate, Quality, RowCheck
from batchgauge.render import REPORT_FORMATS, csv_text, headline, results_csv, results_yaml, units
from batchgauge.render.markdown import MAX_BYTES
from batchgauge.report import Notice, Point, Report, RunnerOutcome
from batchgauge.results import build_results
from harness.records.reports import a_fix, a_gate, a_job, a_point, a_report, a_sweep, an_audit

X = units.TIMES
PEAK = "throughput is best at batch 2, with 800 samples/s"
NO_ROOM = Point(
    model="torchscript",
    runner="TorchScriptCPU",
    sample=0,
    batch_size=8,
    status="out_of_memory",
    reason="No room.",
)
FRAGMENTS = [
    *"`|\\*_~$#-+=/:.) \n\r\x00\x1b\u202e",
    *("```", "**", "<b>", "</details>", "<!--", "&amp;", "]]>", "[a](b)", "![a](b)", "1. ", "x"),
    *("@someone", "#12", "https://example.com", "www.example.com", ":tada:"),
]
markup = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map(lambda parts: f"x{''.join(parts)}")
quick = settings(max_examples=150, derandomize=True, deadline=None)


def render(format, job=None, report=None, audit=None):
    return REPORT_FORMATS[format].render(job or a_job(), report or a_report(), audit)


def full_of(word, points=None, **changes):
    """A job, a report and an audit with `word` wherever foreign text can be."""
    job = a_job(name=word, labels={"branch": word}, verdict="fail")
    points = points or [a_point(1, 2), NO_ROOM.model_copy(update={"reason": word})]
    changes = {"fixes": [a_fix(title=word, code=word)]} | changes
    report = a_report(points, word, **a_gate("fail", 12, word=word), **changes)
    return job, report, an_audit(message=word, fix=word, source=word)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (units.ms(0.0213), "21.3 µs"),
        (units.ms(0.9996), "1.00 ms"),
        (units.ms(9.996), "10.0 ms"),
        (units.ms(143.2), "143 ms"),
        (units.ms(2500), "2.50 s"),
        (units.ms(None), units.UNKNOWN),
        (units.change_ms(0.25), "+250 µs"),
        (units.change_ms(-3), "-3.00 ms"),
        (units.duration(59.97), "1 min 0 s"),
        (units.duration(3725), "1 h 2 min"),
        (units.size(1023), "1,023 B"),
        (units.size(2**20 - 1), "1.00 MiB"),
        (units.count(25_557_032), "25.6 M"),
        (units.flops(8.18e9), "8.18 GFLOP"),
        (units.energy(0.0123), "12.3 mJ"),
        (units.rate(47619.04), "47,619 samples/s"),
        (units.rate(7.123, None), "7.12 calls/s"),
        (units.share(0.0001), "<0.1%"),
        (units.change(-0.01), "0.0%"),
        (units.interval(-1.24, 3), "-1.2% to +3.0%"),
        (units.error(2.04e-6), "2.0e-06"),
        (units.error(1.5), "1.50"),
        (units.shapes([[1, 3], []]), f"1{X}3, scalar"),
    ],
)
def test_figures(written, expected):
    assert written == expected


@quick
@given(st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300))
def test_a_number_keeps_three_digits(value):
    assert float(units.number(value).replace(",", "")) == pytest.approx(value, rel=0.0051, abs=0)


def test_results_as_yaml_read_back_the_same():
    report = a_report(word="no")
    results = build_results(report, report.points)
    assert yaml.safe_load(results_yaml(results)) == results.to_dict()


def test_results_as_csv_keep_every_digit_and_every_runner():
    failed = RunnerOutcome(model="onnx", runner="OnnxCPU", status="FAIL")
    report = a_report([a_point(None, 1 / 3)], runners=[failed])
    empty, row = csv.DictReader(io.StringIO(results_csv(build_results(report, report.points))))
    assert (empty["runner"], empty["status"], empty["avg_latency"]) == ("OnnxCPU", "FAIL", "")
    assert (float(row["avg_latency"]), row["batch_size"], row["sample"]) == (1 / 3, "", "0")


def test_gpu_time_is_a_column_only_when_a_point_has_it():
    plain = a_report([a_point(1, 2), a_point(2, 3)])
    timed = a_report([a_point(1, 2).model_copy(update={"device_time_ms": 1.25}), a_point(2, 3)])
    assert "GPU time" not in render("markdown", report=plain)
    assert "| 1.25 ms |" in render("markdown", report=timed)
    assert "device_time_ms" not in results_csv(build_results(plain, plain.points), plain.points)
    text = results_csv(build_results(timed, timed.points), timed.points)
    assert [row["device_time_ms"] for row in csv.DictReader(io.StringIO(text))] == ["1.25", ""]


def test_no_cell_is_a_formula():
    cells = ["=1+1", " +1", "-x", "@SUM(A1)", "\t=1", 'a,"b"\nc', -1.5, None]
    _, row = csv.reader(io.StringIO(csv_text(list("abcdefgh"), [cells])))
    assert row == ["'=1+1", "' +1", "'-x", "'@SUM(A1)", "'\t=1", 'a,"b"\nc', "-1.5", ""]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (a_gate("fail", 12.34), "The gate failed: 12.3% slower than the baseline (limit 5%)"),
        (a_gate("pass", -8), "The gate passed: 8.0% faster than the baseline (limit 5%)"),
        (a_gate("pass", 0.3), "The gate passed: no change from the baseline was found (limit 5%)"),
        (
            a_gate("inconclusive", 4, margin=3),
            "The gate is inconclusive: the change in latency may be anywhere from +1.0% to +7.0%, "
            "at 95% confidence (limit 5%)",
        ),
    ],
)
def test_the_headline_leads_with_the_verdict(changes, expected):
    assert headline(a_job(), a_report(**changes), None) == f"{expected}; {PEAK}."


@pytest.mark.parametrize(
    ("verdict", "low_ms", "is_named"),
    [("fail", 0.1, True), ("fail", -0.1, False), ("fail", None, False), ("pass", 0.1, False)],
)
def test_the_headline_names_a_layer_that_surely_slowed_a_failed_model(verdict, low_ms, is_named):
    changes = a_gate(verdict, 12)
    changes["comparison"].layers[0].low_ms = low_ms
    assert ("conv.1" in headline(a_job(), a_report(**changes), None)) == is_named


def test_fixes_that_were_skipped_for_one_reason_share_a_row():
    skipped = {"status": "skipped", "reason": "It needs a GPU.", "best": False}
    fixes = [a_fix(), a_fix(name="tf32", **skipped), a_fix(name="cuda-graph", **skipped)]
    text = render("markdown", report=a_report(fixes=fixes))
    [row] = [line for line in text.splitlines() if "It needs a GPU" in line]
    assert "tf32, cuda-graph" in row


def test_the_headline_blames_the_check_that_failed():
    changes = a_gate("pass", 0)
    over = Check(check="p99_latency", subject="", verdict="fail", message="The p99 is 3.0 ms. Oh.")
    changes["gate"] = Gate(verdict="fail", checks=[*changes["gate"].checks, over])
    sentence = headline(a_job(), a_report(**changes), None)
    assert sentence == f"The gate failed: the p99 is 3.0 ms; {PEAK}."


@pytest.mark.parametrize(
    ("fixes", "expected"),
    [
        ([], "the audit flags `conv-bn-fold`, and no fix was measured"),
        ([a_fix()], f"the best fix is 1.43{X} as fast: ONNX Runtime"),
        (
            [a_fix(best=False, recommended=False)],
            "no fix that was tried is both measurably faster and within tolerance",
        ),
    ],
)
def test_a_measurement_beats_the_audits_advice(fixes, expected):
    sentence = headline(a_job(), a_report(fixes=fixes), an_audit(severity="high"))
    assert sentence == f"{PEAK.capitalize()}; {expected}."


@pytest.mark.parametrize(
    "audit", [an_audit(severity="info"), an_audit(severity="low", share=0.001)]
)
def test_one_point_is_no_peak_and_a_trifle_is_no_fix(audit):
    sentence = headline(a_job(), a_report([a_point(None, 2)]), audit)
    assert sentence == "A call takes 2.00 ms (500 calls/s)."


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (a_job(status="queued", queue={"position": 3}), "The job is number 3 in the queue."),
        (a_job(status="running", progress=0.4), "The job is running, 40% done."),
        (a_job(status="cancelled"), "The job was cancelled."),
        (
            a_job(status="failed", error={"code": "x", "message": "The model \x1bcrashed.\nHere."}),
            "The job failed: the model \ufffdcrashed.",
        ),
    ],
)
def test_the_headline_of_a_job_without_an_answer(job, expected):
    assert headline(job, Report(), None) == expected


def test_markdown_gives_the_answer_then_what_decided_it():
    report = a_report(**a_gate("fail", 12), fixes=[a_fix()])
    lines = render("markdown", a_job(verdict="fail"), report, an_audit()).splitlines()
    assert lines[0] == "## ❌ batchgauge: `convnet`"
    assert lines[2].startswith("**The gate failed: 12.0% slower")
    assert "| ❌ fail | batch 1 | 2.00 ms | 2.24 ms | **+12.0%** | +11.0% to +13.0% |" in lines
    assert any(
        re.fullmatch(r"\| `conv.1` .*500 µs \| 750 µs \| \+250 µs \| conv \|", x) for x in lines
    )
    assert (
        "| batch 4 | 8.00 ms | 8.00 ms | 12.0 ms | 500 samples/s | 4.00 MiB | saturated |" in lines
    )
    assert a_fix().code in lines


def test_markdown_of_a_failed_job_keeps_the_config_to_paste():
    hint = "Send this config:\ninputs:\n  - {name: x, shape: [1, 3]}"
    job = a_job(status="failed", error={"code": "inputs_required", "message": "No.", "hint": hint})
    assert f"```text\n{hint}\n```" in render("markdown", job, Report())


def structure(document):
    """What a Markdown reader makes of a document, but for its words; and the words outside code."""
    kinds, prose = [], []
    for token in MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(document):
        for part in [token, *(token.children or [])]:
            if part.type == "text":
                prose.append(part.content)
            elif part.type != "code_inline":
                kinds.append(part.content if part.type.startswith("html") else part.type)
    return kinds, " ".join(prose)


@quick
@given(markup)
@example("x`a``b`")
@example("x`a\\|b`")
@example("x\\|<b>")
def test_foreign_text_never_changes_the_markdowns_structure(word):
    document = render("markdown", *full_of(word))
    kinds, prose = structure(document)
    assert kinds == structure(render("markdown", *full_of("x")))[0]
    assert not re.search(r"@\w|#\d|:tada:", prose)
    assert not re.search(r"[\x00\x1b\r\u202e]", document)


def test_markdown_leaves_no_bare_address_to_be_linked():
    report = a_report(warnings=[Notice(code="x", message="https://example.com www.example.com")])
    assert r"https\://example.com www\.example.com" in render("markdown", report=report)


def test_markdown_fits_a_comment_and_keeps_the_failure():
    word = "𝄞*" * 2000
    points = [a_point(size, size, model=word, sample=n) for size in range(1, 51) for n in range(40)]
    job, report, audit = full_of(
        word, points, layers=500, warnings=[Notice(code=word, message=word)] * 100
    )
    (failure,) = report.comparison.points
    report.comparison.points[:0] = [failure.model_copy(update={"verdict": "pass"})] * 1999
    audit.findings *= 100
    document = render("markdown", job, report, audit)
    assert len(document.encode()) <= MAX_BYTES
    assert "| ❌ fail |" in document
    assert "more in the full report" in document


@pytest.mark.parametrize(
    ("job", "changes", "failures", "errors"),
    [
        (a_job(), {}, 0, 0),
        (a_job(), a_gate("pass", 0), 0, 0),
        (a_job(), a_gate("fail", 12), 1, 0),
        (a_job(), a_gate("inconclusive", 5), 0, 1),
        (a_job(status="cancelled"), {}, 0, 1),
        (a_job(status="failed", error={"code": "timeout", "message": "Too slow."}), {}, 0, 1),
    ],
)
def test_junit_is_red_when_the_command_would_fail(job, changes, failures, errors):
    root = ElementTree.fromstring(render("junit", job, a_report([*a_sweep(), NO_ROOM], **changes)))
    found = [len(root.findall(f".//{tag}")) for tag in ("testcase", "failure", "error", "skipped")]
    assert found[1:] == [failures, errors, 1]
    for element in (root, root[0]):
        assert [int(element.get(k)) for k in ("tests", "failures", "errors", "skipped")] == found


@quick
@given(st.text(min_size=1) | markup)
def test_junit_is_well_formed_whatever_the_text(word):
    root = ElementTree.fromstring(render("junit", *full_of(word)).encode())
    assert len(root.findall(".//testcase")) == 4


def test_bencher_has_measured_points_in_nanoseconds():
    assert json.loads(render("bencher", report=a_report([a_point(2, 2.5), NO_ROOM]))) == {
        "convnet/torchscript/TorchScriptCPU/sample=0/batch=2": {
            "latency": {"value": 2_500_000, "lower_value": 2_250_000, "upper_value": 2_750_000},
            "throughput": {"value": 800},
            "p99-latency-ns": {"value": 3_750_000},
            "peak-memory-bytes": {"value": 2**21},
        }
    }


def test_the_headline_says_what_it_rests_on_and_leaves_out():
    points = [a_point(1, 2), a_point(2, 2.5, status="unstable"), NO_ROOM]
    assert headline(a_job(), a_report(points), None) == (
        f"{PEAK.capitalize()}; the timing of batch 2 was unstable (raise `max_trials`, or use a "
        "quieter machine); batch 8 ran out of memory (use a larger device, or set "
        "`max_batch_size`)."
    )


def test_throughput_is_not_averaged_over_lengths():
    points = [
        a_point(size, length / 8, sample=sample, sample_name=f"seq={length}")
        for sample, length in enumerate([16, 128])
        for size in (1, 2)
    ]
    report = a_report(points, samples={0: {"ids": [1, 16]}, 1: {"ids": [1, 128]}})
    assert headline(a_job(), report, None) == (
        "Throughput is best at batch 2 for seq=128, the slowest sample, with 125 samples/s."
    )
    assert "| seq=16, batch 1 |" in render("markdown", report=report).replace("\\", "")


def test_a_job_with_no_gate_says_so():
    assert "This job had no gate" in render("markdown")
    assert "no gate" not in render("markdown", report=a_report(**a_gate("pass", 0)))


def test_the_comparison_shows_its_quality_and_rows():
    quality = Quality(metric="top1", score=0.99, low=0.97, rows=1200)
    report = a_report(**a_gate("pass", 0), row_checks=[RowCheck(rows=1200, quality=quality)])
    report.comparison.quality = quality
    document = render("markdown", report=report)
    assert "on 1,200 rows. Quality by top1: 0.9900, and at least 0.9700 at 95%" in document
    assert "95% interval" in document
