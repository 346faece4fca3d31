"""Making, updating and checking a model repository."""
