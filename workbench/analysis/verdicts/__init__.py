"""From the checks' outcomes to findings, causes and one verdict for each node."""
