"""What the commands print: a job, tables, and progress."""
