"""The exit code for each way that a job ends."""

from batchgauge_cli.exit_codes import ExitCode
from harness.records.reports import a_job


def test_exit_codes():
    verdicts = (None, "pass", "fail", "inconclusive")
    assert [ExitCode.of_job(a_job(verdict=verdict)) for verdict in verdicts] == [0, 0, 1, 3]
    assert {ExitCode.of_job(a_job(status=status)) for status in ("failed", "cancelled")} == {2}
