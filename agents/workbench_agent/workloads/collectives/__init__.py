"""The sweep of collective operations."""
