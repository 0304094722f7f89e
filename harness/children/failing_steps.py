"""The real child on a fake clock, with an audit that goes wrong as the label `audit` says."""

import functools
import os
import signal

from batchgauge_profiling.audit.rules import RULES
from batchgauge_profiling.measure.audited_model import AuditedModel
from batchgauge_profiling.steps.audit import AuditStep
from harness.children.fake_clock import preload, prove
from harness.children.fake_clock import run as run_job

__all__ = ["preload", "prove", "run"]


def _eat_memory(*_):
    held = [b"x" * (64 << 20) for _ in range(40)]
    signal.pause()
    return held


def run(request, emit):
    def in_the_fork(act):
        AuditedModel.run_audit = functools.wraps(AuditedModel.run_audit)(lambda *_: act())

    match request.config.labels["audit"]:
        case "hangs":
            in_the_fork(signal.pause)
        case "eats_memory":
            in_the_fork(_eat_memory)
        case "crashes_the_child":
            AuditStep.run = lambda *_: os._exit(3)
        case "breaks_a_rule":
            RULES["apex"] = lambda _: 1 / 0
    run_job(request, emit)
