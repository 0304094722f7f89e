"""Small models, saved as users save them."""
