"""The commands that run with the service's settings."""
