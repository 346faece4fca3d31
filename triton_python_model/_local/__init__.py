"""Running models locally: in this process, or on a `tritonserver` that this library starts."""
