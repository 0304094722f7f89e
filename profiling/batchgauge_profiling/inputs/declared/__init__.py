"""What a model's file shows about its inputs: the signature, the examples, and their uses."""
