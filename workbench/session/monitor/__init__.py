"""`workbench monitor`: each node's verdict as it stands now, and its changes for a webhook and for Prometheus."""
