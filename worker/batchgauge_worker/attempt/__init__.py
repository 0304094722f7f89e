"""One attempt at a job: its files, its child's events, and its end."""
