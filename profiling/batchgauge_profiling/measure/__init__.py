"""Measure two models against each other: a baseline, or a fix."""
