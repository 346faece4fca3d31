"""Running a repository in this process, on the fake backend."""
