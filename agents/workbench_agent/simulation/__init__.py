"""A fleet that exists only as numbers, for the demo and for tests at scale. Nothing here measures anything."""
