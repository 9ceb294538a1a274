"""The journal of a live run, and the Parquet file that it becomes."""
