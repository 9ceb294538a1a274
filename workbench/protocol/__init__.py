"""All that the workbench, its agents and their workers must agree on."""

VERSION = "0.2.0"
