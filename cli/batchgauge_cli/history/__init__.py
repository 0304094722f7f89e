"""Work across commits: bisecting a branch, and commenting on a pull request."""
