"""What a model is called with: its signature, samples as plain data, and their tensors."""
