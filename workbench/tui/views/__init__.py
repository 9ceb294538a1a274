"""The views that the digit keys pick, one a file."""
