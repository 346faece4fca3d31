"""Running a repository: in this process, or on a real `tritonserver`."""
