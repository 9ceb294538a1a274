"""The mimic experiment."""
