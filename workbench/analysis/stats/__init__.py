"""Statistics: the norm among peers, outliers and drops."""
