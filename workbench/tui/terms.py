"""A line of explanation for each term that a newcomer would not know. Each fits 80 columns with its name."""

TERMS = {
    "Score": "the weighted geometric mean of the rates",
    "NOT COMPARABLE": "the work was shrunk, changed or simulated",
    "std": "the standard deviation of the rates, over their mean",
    "tick": "one training step, on one byte of each of B streams",
    "B": "the batch size",
    "busbw": "bus bandwidth: the bytes/s on each link, whatever the number of ranks",
    "algbw": "the message's size over its time",
    "mimic": "a training step's allreduces alone, replayed with no compute",
    "98%": "the test's lowest share of its reference",
    "~98%": "of what its peers reach",
    "plain figure": "no reference and no peer to compare with",
    "wasted": "the GPU-hours in which its GPUs were not busy, or were stalled",
    "overhead": "how much longer the framework takes than the mimic",
}
