"""From an upload to a file that a runner can open: the trial run, conversion and its cache."""
