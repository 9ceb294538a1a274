"""All that the workbench, its agents and their workers must agree on."""

VERSION = "0.1.0"
