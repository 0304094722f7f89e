"""The commands and their flags. Heavy imports are deferred, so that `--help` is fast."""
