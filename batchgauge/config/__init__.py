"""A job's config: its schema, reading it from JSON or YAML, and resolving it against an upload."""
