"""Screens and widgets. They draw, and never compute."""
