"""What the site's own file expects."""
