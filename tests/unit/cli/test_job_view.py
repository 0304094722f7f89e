"""A job as the terminal shows it."""

from batchgauge.job import JobError
from batchgauge_cli.output.job_view import JobView
from batchgauge_cli.output.terminal import console, show
from harness.records.reports import a_fix, a_gate, a_job, a_report, an_audit


def printed(job, report, audit=None, everything=False) -> str:
    with console().capture() as capture:
        show(JobView(job, report, audit, everything).render())
    return capture.get()


def test_a_job_shows_its_comparison_results_fixes_layers_and_findings():
    report = a_report(**a_gate("fail", 12), fixes=[a_fix()])
    shown = printed(a_job(verdict="fail"), report, an_audit())
    for words in ("FAIL", "+11.0% to +13.0%", "800", "ONNX Runtime", "Slowest layers", "conv-bn"):
        assert words in shown
    assert " \n" not in shown


def test_a_config_to_paste_is_not_wrapped():
    hint = f"inputs:\n  - {{name: {'long ' * 60}x}}"
    job = a_job(status="failed", error=JobError(code="inputs_required", message="No.", hint=hint))
    assert hint in printed(job, a_report([]))


def test_long_lists_are_cut_unless_all_is_asked_for():
    report = a_report(layers=30)
    assert "20 more: batchgauge show job1 --all" in printed(a_job(), report)
    assert report.layers[-1].path in printed(a_job(), report, everything=True)


def test_a_users_text_stays_text():
    word = "[/b]:smile:\x1b[2J"
    job = a_job(name=word, status="failed", error=JobError(code="x", message=word, hint=word))
    report = a_report(word=word, **a_gate("fail", 12, word=word), fixes=[a_fix(title=word)])
    shown = printed(job, report, an_audit(message=word))
    assert "\x1b[2J" not in shown
    assert shown.count("[/b]:smile:") >= 7
