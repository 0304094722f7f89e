"""Stand-ins for the child process that runs a job."""
