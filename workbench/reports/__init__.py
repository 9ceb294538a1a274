"""A result as text, CSV, Markdown, HTML or JUnit."""
