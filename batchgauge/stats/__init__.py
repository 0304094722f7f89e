"""Statistics, stopping rules and verdicts, as pure functions of timings."""
