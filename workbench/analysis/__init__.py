"""Pure functions of the state: statistics, the Score and the report."""
