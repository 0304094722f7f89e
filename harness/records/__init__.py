"""Jobs, histories and reports with known figures."""
