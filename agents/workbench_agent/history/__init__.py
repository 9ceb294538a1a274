"""Keeps an agent's events on disk, so that they can be recalled after a restart."""
