"""How true a job's figures are, and how much time and memory it takes."""
