"""The search for the fastest recipe that keeps a model's quality."""
