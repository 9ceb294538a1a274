"""Jobs that workbench did not start: what they used, and when and why they were slow."""
