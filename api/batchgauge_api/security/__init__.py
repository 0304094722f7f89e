"""Authentication, permissions, and the check against cross-site requests."""
