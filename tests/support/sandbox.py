"""Marks for tests that need Landlock. In CI they are never skipped, so they fail without it."""

import os

import pytest

from batchgauge_worker.sandbox import landlock


def _needs(abi, reason):
    missing = landlock.kernel_abi() < abi
    if missing and os.environ.get("CI"):
        # No exception is expected and a pass is not allowed: the test fails either way.
        return pytest.mark.xfail(reason=reason, raises=(), strict=True)
    return pytest.mark.skipif(missing, reason=reason)


needs_landlock = _needs(1, "The sandbox needs Landlock.")
needs_sandbox = _needs(landlock.SIGNALS_ABI, "The full sandbox needs Linux 6.12.")
