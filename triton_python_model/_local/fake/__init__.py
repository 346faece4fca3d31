"""A stand-in for Triton's Python backend, as strict as release 24.10."""
