"""Private: running models here, in this process or on a `tritonserver` of our own."""
