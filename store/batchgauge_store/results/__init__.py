"""What jobs have produced: results and reports, history rows, and counters for metrics."""
