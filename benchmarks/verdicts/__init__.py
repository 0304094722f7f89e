"""Whether the gate's verdicts are right, and what they cost."""
