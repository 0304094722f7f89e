"""Timing: one model alone, and two models in turns."""
