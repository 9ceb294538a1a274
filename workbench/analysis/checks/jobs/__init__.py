"""Whether jobs finished, computed rightly and were disturbed."""
