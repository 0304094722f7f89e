"""POST /jobs: from a streamed request body to a queued job."""
