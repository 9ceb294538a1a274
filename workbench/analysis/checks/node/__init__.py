"""Checks of a whole node."""
