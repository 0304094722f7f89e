"""What tests and benchmarks share: real servers and services, small models, and stand-ins."""
