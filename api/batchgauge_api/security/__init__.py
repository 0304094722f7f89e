"""Authentication, permissions, revocation, and the check against cross-site requests."""
