"""Start a job's processes, read what they say, and leave none behind."""
