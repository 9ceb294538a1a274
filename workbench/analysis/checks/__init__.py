"""Checks: pure functions of the state, by component. `table.py` lists them."""
