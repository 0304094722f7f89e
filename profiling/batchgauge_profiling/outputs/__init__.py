"""A model's outputs as arrays, and how far they are from another model's."""
