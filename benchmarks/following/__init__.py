"""Following a model across commits: finding changes, bisecting, and delivering webhooks."""
