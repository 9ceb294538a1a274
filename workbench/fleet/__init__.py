"""Reach and launch agents: links, clocks and host lists."""
