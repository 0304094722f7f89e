"""Starts a job's child process and supervises it. Needs no database, broker or network."""
