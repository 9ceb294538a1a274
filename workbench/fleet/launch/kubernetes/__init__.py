"""Agents in pods, one on each chosen node, through the user's own kubectl and context."""
