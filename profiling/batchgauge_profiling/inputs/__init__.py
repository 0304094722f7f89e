"""What a model is called with: samples as plain data, and the tensors made from them."""
