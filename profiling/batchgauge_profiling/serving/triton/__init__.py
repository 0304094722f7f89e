"""Write a plan as a Triton model repository."""
