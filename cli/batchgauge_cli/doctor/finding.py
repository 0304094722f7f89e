"""One line of the doctor's answer."""

from dataclasses import dataclass
from typing import Literal, Self

from batchgauge.errors import BatchgaugeError


@dataclass(frozen=True)
class Finding:
    check: str
    outcome: Literal["ok", "warn", "fail", "skip"]
    message: str
    cure: str | None = None

    @classmethod
    def of_error(cls, check: str, error: BatchgaugeError) -> Self:
        return cls(check, "fail", error.message, error.hint or "See the service's log.")


def skipped(reason: str, *checks: str) -> list[Finding]:
    return [Finding(check, "skip", reason) for check in checks]
