"""Measurements against peers and references."""
