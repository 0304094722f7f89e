"""Persistence: the database, the job queue, stored files and results."""
