"""A real `tritonserver`: finding one, and running it on a repository."""
