"""milabench's run files and result tables."""
