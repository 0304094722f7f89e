"""The service under load and faults, and how soon it answers."""
