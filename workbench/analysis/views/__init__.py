"""What the screens draw, worked out from the state and the report."""
