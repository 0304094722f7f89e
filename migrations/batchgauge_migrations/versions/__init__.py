"""The Alembic revisions. A released one is never edited."""
