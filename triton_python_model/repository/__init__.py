"""Reading, checking and generating model repositories."""
