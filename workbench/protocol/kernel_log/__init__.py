"""The kernel log's text becomes alerts, for an agent that follows it and for an importer that is given a copy."""
