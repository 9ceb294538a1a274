"""Replaying and seeking a recording."""
