"""A series of recordings: each figure over time, and where it changed."""
