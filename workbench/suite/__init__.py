"""A YAML file becomes checked, resolved benchmarks."""
