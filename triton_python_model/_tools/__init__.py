"""Private: what `triton-model` does."""
