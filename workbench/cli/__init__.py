"""Parse arguments and wire the parts."""
