"""A stretch of the agents' past, read as columns: into a state for a report, or into a recording."""
