"""Memory limits, estimates and peaks."""
