"""Class names from the files and metadata that training tools write."""
