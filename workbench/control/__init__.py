"""Reach and launch agents, and schedule a suite on them."""
