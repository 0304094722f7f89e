"""Uploaded and produced files (artifacts), stored by SHA-256, and the rows that track them."""
