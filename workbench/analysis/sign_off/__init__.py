"""Where each node stands after several recordings: a delivery, its repairs and its retests."""
